//! Clears timestamps that are sentinels or far from all others, so that they cannot move the cutoff.

use std::ops::Range;

use itertools::Itertools;

use super::activity::{ActivityLog, FileActivity};
use crate::util::text::format_count;
use crate::util::time::Timestamp;

/// Epoch days from 1971 to 2098. Dates outside this range are sentinels for a missing date.
const PLAUSIBLE_DAYS: Range<i64> = 365..47_117;

/// An epoch day in 1980. Timestamps that start before it are treated as relative to a custom origin.
const MIN_ABSOLUTE_DAY: i64 = 3652;

/// The minimum gap in days and the inverse of the maximum event fraction for outliers caused by a
/// mistyped year.
const WRONG_YEAR_RULE: (i64, usize) = (300, 20);

/// Like [`YEAR_OUTLIER_RULE`], for trailing events. The gap is shorter because time windows are
/// measured from the last event.
const LATE_EVENT_RULE: (i64, usize) = (30, 1000);

/// Events on 3 of the 14 days next to a gap are a season of their own: mistyped dates are isolated.
const SEASON_RULE: (usize, i64) = (3, 14);
/// Beyond a gap of this many days, even consecutive days are more likely from a wrong clock.
const MAX_SEASON_GAP_DAYS: i64 = 730;

/// Sets sentinel and outlier timestamps to unknown. Returns a note with the number of affected rows.
pub fn clear_timestamp_outliers(files: &mut [FileActivity]) -> Option<String> {
    let mut activities = files.iter_mut().map(|file| &mut file.activity).collect_vec();
    let mut outliers = Vec::new();
    if let Some(valid_days) =
        find_valid_days(activities.iter().flat_map(|activity| activity.iter_times()))
    {
        for ActivityLog { events, lines, reversals, .. } in activities.iter_mut().map(|a| &mut **a)
        {
            let events = events.iter_mut().flatten().map(|(_, event)| event);
            let lines = lines.iter_mut().flatten().map(|(_, line)| &mut line.event);
            events
                .chain(lines)
                .for_each(|event| outliers.extend(take_outlier(&mut event.time, &valid_days)));
            for reversal in reversals.iter_mut().filter(|r| !is_plausible_time(r.line.event.time)) {
                reversal.line.event.time = Timestamp::UNKNOWN;
            }
        }
    }
    let searches = activities.iter().flat_map(|activity| activity.searches.iter().flatten());
    if let Some(valid_days) = find_valid_days(searches.map(|(_, search)| search.time)) {
        let searches = activities.iter_mut().flat_map(|a| a.searches.iter_mut().flatten());
        searches
            .for_each(|(_, search)| outliers.extend(take_outlier(&mut search.time, &valid_days)));
    }
    let example = outliers.iter().max()?;
    Some(format!(
        "A time like {example} is far from all others, so it is taken as unknown in {}; --skip-rule stray-time keeps it.",
        format_count(outliers.len(), "row")
    ))
}

fn to_epoch_day(time: Timestamp) -> i64 {
    time.0.div_euclid(Timestamp::DAY)
}

fn is_plausible_time(time: Timestamp) -> bool {
    PLAUSIBLE_DAYS.contains(&to_epoch_day(time))
}

fn take_outlier(time: &mut Timestamp, valid_days: &Range<i64>) -> Option<Timestamp> {
    (time.is_known() && !valid_days.contains(&to_epoch_day(*time)))
        .then(|| std::mem::replace(time, Timestamp::UNKNOWN))
}

/// Returns the range of epoch days that excludes sentinels and outliers, or `None` if there are
/// none.
fn find_valid_days(times: impl Iterator<Item = Timestamp>) -> Option<Range<i64>> {
    let (mut counts, mut sentinel_count) = (vec![0_usize; PLAUSIBLE_DAYS.end as usize], 0);
    times.filter(|time| time.is_known()).for_each(|time| match is_plausible_time(time) {
        true => counts[to_epoch_day(time) as usize] += 1,
        false => sentinel_count += 1,
    });
    let days = (0..).zip(counts).filter(|&(_, count)| count > 0).collect_vec();
    let (&(first, _), &(last, _)) = days.first().zip(days.last())?;
    if first < MIN_ABSOLUTE_DAY {
        return None;
    }
    let (total, mut preceding) = (days.iter().map(|&(_, count)| count).sum::<usize>(), 0);
    let gaps = days.iter().tuple_windows().map(|(&(from, count), &(to, _))| {
        preceding += count;
        (from, to, preceding)
    });
    let gaps = gaps.collect_vec();
    let is_rare = |count: usize, (_, denominator): (i64, usize)| count * denominator <= total;
    let inner_gaps = gaps.iter().filter(|&&(.., preceding)| {
        !is_rare(preceding, WRONG_YEAR_RULE) && !is_rare(total - preceding, WRONG_YEAR_RULE)
    });
    // Scale the threshold by the largest inner gap, since sparse data has long gaps throughout.
    let dense_start = inner_gaps.clone().next().map_or(first, |&(from, ..)| from);
    let max_inner_gap = inner_gaps.map(|(from, to, _)| to - from).max().unwrap_or(0);
    let is_outlier_gap = |gap: i64, count, rule: (i64, usize)| {
        gap >= rule.0.max(4 * max_inner_gap) && is_rare(count, rule)
    };
    let is_season = |gap: i64, window: Range<i64>| {
        gap <= MAX_SEASON_GAP_DAYS
            && days.iter().filter(|(day, _)| window.contains(day)).count() >= SEASON_RULE.0
    };
    // Early data may be sparse, so a leading gap must also be longer than the sparse period after
    // it.
    let start = gaps.iter().rfind(|&&(from, to, preceding)| {
        is_outlier_gap(to - from, preceding, WRONG_YEAR_RULE)
            && to - from > dense_start - to
            && !is_season(to - from, from + 1 - SEASON_RULE.1..from + 1)
    });
    let end = gaps.iter().find(|&&(from, to, preceding)| {
        [WRONG_YEAR_RULE, LATE_EVENT_RULE]
            .into_iter()
            .any(|rule| is_outlier_gap(to - from, total - preceding, rule))
            && !is_season(to - from, to..to + SEASON_RULE.1)
    });
    (sentinel_count > 0 || start.or(end).is_some())
        .then(|| start.map_or(first, |&(_, to, _)| to)..1 + end.map_or(last, |&(from, ..)| from))
}
