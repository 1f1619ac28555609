//! Leaf nodes: links that join one account of this server with one of another, in either role.
