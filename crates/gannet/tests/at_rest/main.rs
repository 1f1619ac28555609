//! What the real server leaves in its files with compression and with encryption.

mod compression;
mod encryption;
mod support;
