//! Times drains that meet no fault, for Holdfast and for `kubectl drain`.

mod case;
mod run;
mod sweep;
mod targets;

pub use self::case::Case;
pub use self::run::{Figures, Run};
pub use self::sweep::{Comparison, Summary, grid};
pub use self::targets::{Bound, Trial, targets};
