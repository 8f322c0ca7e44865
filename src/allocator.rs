//! Global allocator for the binary and the benchmarks. The library does not set one.

/// mimalloc is fast for the many small allocations of lists and neighborhoods, and uses huge pages
/// for large tables.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Delay before freed memory is returned to the OS. With the default of 1 s, memory freed after
/// loading would overlap with the index and raise peak usage.
const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 50;

/// Sets mimalloc's purge delay. Must be called before any other thread is spawned.
pub fn configure_allocator() {
    use libmimalloc_sys::{mi_option_purge_delay, mi_option_set_default};
    // SAFETY: setting an option is unsound only if another thread reads it concurrently, and no
    // other thread exists yet.
    unsafe { mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MILLISECONDS) };
}
