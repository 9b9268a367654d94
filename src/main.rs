//! The `nchwc-opt` binary.

use nchwc_opt::cli::{self, Heap};

#[global_allocator]
static ALLOCATOR: Heap = Heap;

fn main() {
    cli::main()
}
