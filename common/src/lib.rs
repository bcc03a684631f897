//! Every decision that Holdfast makes, with no clock and no I/O.
