//! The lock, the cells, the timer, and everything that waits.

mod alarm;
mod arrival;
mod calls;
mod carry;
mod clock;
mod cpu;
mod drain;
mod drains;
mod folder;
mod listeners;
mod local;
#[cfg(feature = "memory")]
mod memory;
mod permit;
pub(crate) mod scope;
mod shared;
mod state;
mod stripe;
mod switches;
mod sync;
mod timer;
mod waiter;

pub(crate) use alarm::Alarm;
#[cfg(feature = "respond-async")]
pub(crate) use arrival::would_defer;
pub(crate) use arrival::{CallRequest, NoSlot, ask};
pub use carry::{Carried, carry};
pub(crate) use cpu::yield_once;
pub use drain::Drain;
#[cfg(feature = "respond-async")]
pub(crate) use drain::Unfetched;
pub(crate) use local::{LocalArc, thread};
#[cfg(any(feature = "axum-0_8", feature = "tonic-0_14"))]
pub(crate) use permit::KeptCap;
pub(crate) use permit::{Permit, Step, run};
pub(crate) use shared::Shared;
pub(crate) use waiter::WaitingCall;
