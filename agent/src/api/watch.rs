//! The one loop that reads a watch.
