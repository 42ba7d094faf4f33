//! Background jobs under the layer's lock: their order, their slots, and the gates that their tasks wait at.

mod board;
mod id;
mod loans;
mod schedule;
mod waiting;

pub(crate) use board::Jobs;
pub(crate) use id::{JobOptions, Lender};

pub(crate) use crate::engine::JobId;
