//! Gateways: links between the clusters of a supercluster.
