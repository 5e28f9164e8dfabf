use std::process::ExitCode;

use slotwise::storage::heap;

#[global_allocator]
static HEAP: heap::Allocator = heap::Allocator;

fn main() -> ExitCode {
    slotwise::cli::main()
}
