//! A NATS and JetStream server whose acknowledgement means on disk.
