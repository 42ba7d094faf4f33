//! The layer as its users see it: logic with mocks and a paused clock, and the wire on loopback.

mod axum_server;
mod backpressure;
mod classes;
mod classic;
mod client;
mod config;
mod control;
mod events;
mod foreign_code;
mod http_rules;
mod jobs;
mod listeners;
mod load_reports;
mod lock_ups;
mod metrics_export;
mod promises;
mod respond_async;
mod rig;
mod routes;
mod shards;
mod slots;
mod sockets;
mod streams;
mod tonic_server;
mod tower_contract;
mod traffic;
