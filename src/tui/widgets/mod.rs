//! Rendering primitives for panes. They sanitize all user-supplied text before it reaches the
//! terminal.

mod chart;
mod surface;
mod table;
mod text;

pub use self::chart::{BarChart, StackedBar, render_line_chart, render_stable_line_chart};
pub use self::surface::{
    ClickTarget, FrameCanvas, FrameLayout, PaneSurface, ScrollExtent, build_progress_line,
    split_columns, split_rows, split_top_rows,
};
pub use self::table::{TableCell, TableLayout};
pub use self::text::{create_span, pack_into_lines, wrap_text};
pub use crate::util::table::{ColumnSpec, measure_width};
