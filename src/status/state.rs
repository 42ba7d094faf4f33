//! What is wrong now, as far as the layer knows.

use std::sync::Arc;

use super::samples::Sample;
use crate::config::IssConfig;
use crate::engine::Engine;
use crate::handle::IssHandle;
use crate::snapshot::fleet::FleetView;
use crate::snapshot::process::Process;
use crate::snapshot::{RouteSnapshot, Snapshot};

/// A route with this many calls written off is stuck in part, though its other calls are answered.
const MANY_OVERDUE: usize = 100;

/// All that the page shows, which is also its JSON.
#[derive(serde::Serialize)]
pub(super) struct Status {
    pub(super) name: String,
    pub(super) process: Process,
    pub(super) state: State,
    pub(super) settings: IssConfig,
    pub(super) snapshot: Snapshot,
    pub(super) samples: Vec<Sample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fleet: Option<Arc<FleetView>>,
}

/// The state of the layer or of one route, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Draining,
    Leaving,
    Overloaded,
    WouldRefuse,
    Stuck,
    Failing,
    Holding,
    Shadow,
    Well,
}

impl State {
    /// All that is wrong with a route.
    pub(super) fn of(route: &RouteSnapshot) -> impl Iterator<Item = Self> + use<> {
        let is_failing = route.failing_for.is_some();
        let states = [
            (Self::Overloaded, route.is_refusing),
            (Self::Stuck, route.stuck_for.is_some() && !is_failing || route.written_off >= MANY_OVERDUE),
            (Self::Failing, is_failing),
            (Self::Holding, route.waiting > 0 && !route.is_refusing),
        ];
        states.into_iter().filter_map(|(state, applies)| applies.then_some(state))
    }

    pub(crate) fn of_layer(snapshot: &Snapshot, handle: &IssHandle, is_shadow: bool) -> Self {
        let under_way = || snapshot.incidents.iter().filter(|incident| !incident.is_over);
        let own = [
            (Self::Draining, handle.shared().read(Engine::is_draining)),
            (Self::Leaving, !handle.is_ready()),
            (Self::WouldRefuse, under_way().any(|incident| incident.is_shadow && incident.refused > 0)),
            (Self::Shadow, is_shadow),
            (
                Self::Holding,
                !is_shadow && under_way().any(|incident| incident.delayed + incident.refused > 0),
            ),
        ];
        let own = own.into_iter().filter_map(|(state, applies)| applies.then_some(state));
        snapshot.routes.iter().flat_map(Self::of).chain(own).min().unwrap_or(Self::Well)
    }

    /// The state's class in the style sheet.
    pub(super) fn tone(self) -> &'static str {
        match self {
            Self::Well => "good",
            Self::Holding | Self::Shadow => "fair",
            _ => "bad",
        }
    }

    pub(super) fn headline(self) -> &'static str {
        match self {
            Self::Draining => "Shutting down: new calls are refused",
            Self::Leaving => "Shutting down: not ready, and still serving",
            Self::Overloaded => "Calls are being refused",
            Self::WouldRefuse => "Overload in shadow mode: calls would be refused",
            Self::Stuck => "Calls are stuck",
            Self::Failing => "Calls are failing",
            Self::Holding => "Calls are being delayed",
            Self::Shadow => "Shadow mode: no call is refused or delayed",
            Self::Well => "No overload is seen",
        }
    }

    /// What the state does to a route's calls.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Draining | Self::Overloaded => "refused",
            Self::Stuck => "stuck",
            Self::Failing => "failing",
            Self::Holding => "delayed",
            Self::Leaving | Self::WouldRefuse | Self::Shadow | Self::Well => "",
        }
    }
}
