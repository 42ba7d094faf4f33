//! How far some times lie apart.

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scatter {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Scatter {
    pub(super) fn add(&mut self, time: f64) {
        (self.count, self.sum, self.squares) =
            (self.count + 1.0, self.sum + time, self.squares + time * time);
    }

    pub(super) fn count(&self) -> f64 {
        self.count
    }

    pub(super) fn mean(&self) -> f64 {
        self.sum / self.count
    }

    pub(super) fn deviation(&self) -> f64 {
        (self.squares / self.count - self.mean() * self.mean()).max(0.0).sqrt()
    }
}
