//! Sources that are set up in unusual ways, and the bounds on what is asked of them.

mod compression;
mod locks;
mod node;
mod scans;
mod start;
