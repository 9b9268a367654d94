//! Seeded choices.

use std::cell::Cell;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Random {
    seed: u64,
    count: Cell<u64>,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed, count: Cell::new(0) }
    }

    pub fn bits(&self) -> u64 {
        xxh3_64_with_seed(&self.count.replace(self.count.get() + 1).to_le_bytes(), self.seed)
    }

    /// Both ends included.
    pub fn range(&self, low: usize, high: usize) -> usize {
        low + (self.bits() % (high - low + 1) as u64) as usize
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.range(1, 100) <= chance
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.range(0, items.len() - 1)].clone()
    }

    pub fn weighted<T: Clone>(&self, items: &[(usize, T)]) -> T {
        let tickets: Vec<&T> = items.iter().flat_map(|(weight, item)| std::iter::repeat_n(item, *weight)).collect();
        self.pick(&tickets).clone()
    }

    pub fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        items.sort_by_cached_key(|_| self.bits());
        items
    }

    /// A channel count: aligned to a block, to half of one, or to nothing.
    pub fn channels(&self) -> usize {
        match self.range(0, 9) {
            0..=3 => self.pick(&[8, 16, 16, 24, 32, 32, 48, 64]),
            4 => self.pick(&[4, 12, 20, 36]),
            5..=7 => self.range(1, 19),
            _ => self.range(1, 70),
        }
    }

    pub fn divisor(&self, number: usize) -> usize {
        self.pick(&(1..=number).filter(|&divisor| number.is_multiple_of(divisor)).collect::<Vec<_>>())
    }
}
