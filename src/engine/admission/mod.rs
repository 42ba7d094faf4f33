//! Who gets in: new calls, waiters and jobs.

mod hint;
mod intake;
mod jobs;
mod nested;
mod place;
mod room;
mod shadow;
mod wait;

pub(super) use intake::Intake;
pub(crate) use jobs::{JobGate, JobRoom, JobTurn};
pub(super) use nested::NestedCall;
pub(crate) use nested::Parent;
pub(super) use room::WaitingRoom;
pub(super) use shadow::Shadow;
