//! The simulated period.

use crate::util::time::Timestamp;

/// The timestamp of the first simulated day: Monday, 2024-02-12.
pub const SIMULATION_START: Timestamp = Timestamp(19_765 * Timestamp::DAY);

/// The number of simulated days: 18 weeks, from late winter to early summer.
pub const SIMULATION_DAY_COUNT: usize = 126;
