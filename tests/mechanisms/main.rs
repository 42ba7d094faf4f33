//! The three public mechanisms: their worked cases, and seeded runs against naive models.

mod cache;
mod cache_model;
mod ordered;
mod statistics;
