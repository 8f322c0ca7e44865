//! The Clusters screen: customers by cluster, and the speedup and recall loss of
//! searching within one cluster.

mod count_sweep;
mod jobs;
mod panes;

use ratatui::layout::Rect;

use self::count_sweep::{COUNT_SWEEP_PANE, INERTIA_PANE, QUALITY_PANE, SEARCH_TIME_PANE};
use self::panes::{EXACT_NEIGHBORS_PANE, MAP_PANE, SUMMARIES_PANE};
use crate::tui::actions::controls::adjust_cluster_count;
use crate::tui::state::{AppState, KeyBinding, PaneSlot, Screen, create_slot, key};
use crate::tui::widgets::{split_columns, split_top_rows};

#[derive(Default)]
pub struct ClustersScreen;

impl Screen for ClustersScreen {
    const TITLE: &str = "Clusters";
    const DESCRIPTION: &str = "Clusters: a map, and what clustering saves and costs";
    const KEY_BINDINGS: &[KeyBinding] = &[
        key!("{", "One cluster fewer / more", "fewer", |state| adjust_cluster_count(state, -1)),
        key!("}", "", "more", |state| adjust_cluster_count(state, 1)),
    ];

    fn compute_layout(state: &AppState, area: Rect) -> Vec<PaneSlot> {
        let [upper_area, lower_area] = split_top_rows(
            area,
            area.height
                .saturating_sub(if state.is_compact() { 11 } else { 13 })
                .max(area.height * 11 / 21),
        );
        let [map_area, neighbors_area] =
            split_columns(upper_area, if area.width >= 130 { [64, 36] } else { [50, 50] });
        vec![
            create_slot(neighbors_area, &[&EXACT_NEIGHBORS_PANE]),
            create_slot(map_area, &[&MAP_PANE]),
            create_slot(
                lower_area,
                &[
                    &SUMMARIES_PANE,
                    &COUNT_SWEEP_PANE,
                    &INERTIA_PANE,
                    &QUALITY_PANE,
                    &SEARCH_TIME_PANE,
                ],
            ),
        ]
    }
}
