//! The header, with the screen tabs and current settings, and the footer, with key hints, notices,
//! prompt input and job progress.

use std::path::Path;

use crossterm::event::KeyCode;
use itertools::Itertools;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::keymap::list_active_bindings;
use crate::config::{ActiveSettings, DataSource};
use crate::evaluation::metrics::F1;
use crate::models::generators::get_spec;
use crate::models::{NeighborPool, ProductFilter};
use crate::tui::formatting::{format_embedding_title, format_rule_count};
use crate::tui::state::{AppState, InputDraft, KeyBinding, Notice, PromptPlacement};
use crate::tui::theme::{BOLD, DIM, KEY_HINT, NEGATIVE, NOTE, PLAIN, SELECTED};
use crate::tui::widgets::{ClickTarget, FrameCanvas, build_progress_line, create_span};
use crate::util::Error;
use crate::util::text::{format_duration, format_integer, to_sentence_case, truncate_to_width};

/// A header span: its text, its style and the key that a click on it triggers.
#[derive(Clone)]
struct HeaderSegment(String, Style, char);

type HeaderSegments = Vec<HeaderSegment>;

/// The header's segments, laid out for the terminal width.
pub struct HeaderBarLayout {
    rows: Vec<HeaderSegments>,
    /// The right-aligned segments of the first row.
    right_segments: HeaderSegments,
    /// Whether the dataset name fits in the header. Otherwise the footer displays it.
    pub shows_dataset_name: bool,
}

fn measure_segments(segments: &[HeaderSegment]) -> usize {
    segments.iter().map(|segment| segment.0.width()).sum()
}

impl HeaderBarLayout {
    pub fn from_state(state: &AppState) -> Self {
        let available_width = usize::from(state.terminal_size.width);
        if let Some(draft) = &state.input_draft {
            return Self::from_draft(draft, available_width);
        }
        let tabs = build_screen_tabs(state, if available_width >= 100 { " " } else { "" });
        let label = state.format_split_label(&state.settings.get_active_split(), "%-d %b");
        let short_label = label.split([' ', ',']).next().unwrap_or_default();
        let [long_control, short_control] =
            [&label, short_label].map(|mode| build_control("t", "", mode, BOLD));
        let dataset_name =
            HeaderSegment(format!("{} ", state.data.get_source().format_label()), BOLD, '7');
        let right_variants = [
            [vec![dataset_name], long_control.clone()].concat(),
            long_control.clone(),
            short_control,
        ];
        let variant_index = right_variants.iter().position(|variant| {
            measure_segments(&tabs) + measure_segments(variant) <= available_width
        });

        let (mut controls, list_length_control) = build_controls(state);
        controls.extend(variant_index.is_none().then_some(long_control));
        let gap = if available_width >= 110 { "  " } else { " " };
        let mut rows = pack_controls(&controls, gap, available_width);
        // Include the list length control only if it adds no row, since the list itself shows its
        // length.
        controls.insert(4, list_length_control);
        rows = Some(pack_controls(&controls, gap, available_width))
            .filter(|extended_rows| extended_rows.len() == rows.len())
            .unwrap_or(rows);
        Self {
            rows: [tabs].into_iter().chain(rows).take(4).collect(),
            right_segments: variant_index.map_or_default(|index| right_variants[index].clone()),
            shows_dataset_name: variant_index == Some(0),
        }
    }

    /// Lays out a title in place of the tabs and controls, whose keys are inactive in the preview.
    fn from_draft(InputDraft { request, load_error }: &InputDraft, width: usize) -> Self {
        let mut file_names = request.data_paths.iter().map(|path| {
            Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy())
        });
        let title =
            format!(" Check the columns of {}", truncate_to_width(&file_names.join(", "), 30));
        let legend = match load_error {
            Some(Error::Ambiguous(_)) => "? marks a guess  u undo",
            Some(_) => "u undo",
            None => "Not applied yet  u undo  Esc discard",
        };
        let has_space = title.width() + legend.width() + 3 <= width;
        Self {
            rows: vec![vec![HeaderSegment(title, BOLD, '\0')]],
            right_segments: Vec::from_iter(
                has_space.then(|| HeaderSegment(legend.into(), NOTE, '\0')),
            ),
            shows_dataset_name: true,
        }
    }

    pub fn get_height(&self) -> u16 {
        self.rows.len() as u16
    }

    pub fn render(&self, canvas: &mut FrameCanvas) {
        let right = canvas.buffer.area.width;
        let start = (usize::from(right) - 1 - measure_segments(&self.right_segments))
            .max(measure_segments(&self.rows[0]));
        let right_group = ((start as u16, 0), &self.right_segments);
        for ((mut x, y), segments) in (0..).map(|y| (0, y)).zip(&self.rows).chain([right_group]) {
            for HeaderSegment(text, style, key) in segments {
                let segment_area = canvas.render_text(x, y, right, text, *style);
                canvas
                    .frame_layout
                    .click_targets
                    .push((segment_area, ClickTarget::Key(KeyCode::Char(*key))));
                x = segment_area.right();
            }
        }
    }
}

fn build_screen_tabs(state: &AppState, gap: &str) -> HeaderSegments {
    let tabs =
        state.screens.iter().zip('1'..).enumerate().flat_map(|(screen_index, (screen, number))| {
            let title = screen.title;
            let (key_style, title_style) = if screen_index == state.screen_index {
                (KEY_HINT.patch(SELECTED), KEY_HINT.patch(SELECTED))
            } else {
                (KEY_HINT, PLAIN)
            };
            [
                HeaderSegment(if gap.is_empty() { " " } else { "" }.into(), PLAIN, number),
                HeaderSegment(format!("{gap}{number}"), key_style, number),
                HeaderSegment(format!(" {title}{gap}"), title_style, number),
            ]
        });
    tabs.collect()
}

fn pack_controls(
    controls: &[HeaderSegments],
    gap: &str,
    available_width: usize,
) -> Vec<HeaderSegments> {
    let mut rows: Vec<HeaderSegments> = Vec::new();
    for control in controls.iter().cloned() {
        match rows.last_mut().filter(|row| {
            measure_segments(row) + gap.len() + measure_segments(&control) <= available_width
        }) {
            Some(row) => {
                row.extend([HeaderSegment(gap.into(), PLAIN, '\0')].into_iter().chain(control))
            }
            None => rows.push(control),
        }
    }
    rows
}

/// Builds a control such as "-+ Neighbors 15". A click on `name` or `value` triggers the last of
/// `keys`.
fn build_control(keys: &str, name: &str, value: impl ToString, style: Style) -> HeaderSegments {
    let last_key = keys.chars().next_back().unwrap_or_default();
    let name = if name.is_empty() { " ".into() } else { format!(" {name} ") };
    let label_segments = [
        HeaderSegment(name, if style == DIM { DIM } else { PLAIN }, last_key),
        HeaderSegment(value.to_string(), style, last_key),
    ];
    let keys = keys.chars().map(|key| HeaderSegment(key.into(), KEY_HINT, key));
    [HeaderSegment(" ".into(), PLAIN, '\0')].into_iter().chain(keys).chain(label_segments).collect()
}

/// Returns the four main controls plus one per non-default setting and, separately, the list length
/// control.
fn build_controls(state: &AppState) -> (Vec<HeaderSegments>, HeaderSegments) {
    let ActiveSettings { ref config, ref split, metric, .. } = state.settings;

    let (search, generator) = (config.search, get_spec(config.generator));
    // Dim the neighbor search controls if the current generator does not use neighbors.
    let search_style = if generator.uses_neighbors { BOLD } else { DIM };
    let clusters =
        if search.cluster_count == 0 { "off".into() } else { search.cluster_count.to_string() };
    let mut controls = vec![
        build_control("m", "Generator", generator.title, BOLD),
        build_control("s", "Similarity", to_sentence_case(search.similarity.into()), search_style),
        build_control("-+", "Neighbors", format_integer(config.neighbor_count), search_style),
        build_control("c", "Clusters", clusters, search_style),
    ];
    // Products ignored by the dataset's settings file count as the default; the Data screen lists
    // them.
    let has_modified_ignore_list = split.scope.ignored_ids != state.data.get_options().ignore;
    let optional_controls = [
        (search.similarity.uses_keywords(), "v", format_embedding_title(search.keywords.embedding)),
        (metric != F1, "F", format!("By {}", metric.title)),
        (config.filter != ProductFilter::default(), "I", format_rule_count(&config.filter)),
        (config.allow_repeats, "r", "With repeats".into()),
        (search.pool == NeighborPool::Everyone, "b", "Among everyone".into()),
        (has_modified_ignore_list, "X", format!("{} ignored", split.scope.ignored_ids.len())),
    ];
    let optional_controls = optional_controls.into_iter().filter(|(is_set, ..)| *is_set);
    controls.extend(optional_controls.map(|(_, key, value)| build_control(key, "", value, NOTE)));
    (controls, build_control("<>", "Top", format_integer(config.list_length), BOLD))
}

/// The global key hints, in the order in which they are dropped if the footer is too narrow.
const HINT_DROP_ORDER: [&str; 5] = ["export", "zoom", "why", "customer", "pane"];

pub fn render_footer(state: &AppState, canvas: &mut FrameCanvas) {
    let (width, y) = (state.terminal_size.width, state.terminal_size.height - 1);
    if let Some(prompt) = &state.prompt {
        let mut right = 0;
        if prompt.placement == PromptPlacement::Footer {
            right = width.saturating_sub(prompt.key_hints.width() as u16 + 2).max(width / 2);
            let line = prompt.render_input_line(&format!(" {}: ", prompt.title), right);
            canvas.create_surface(Rect::new(0, y, right, 1), "", 0).render_line(line);
        }
        canvas.render_text(right + 1, y, width, prompt.key_hints, DIM);
        return;
    }

    let status_line = build_status_line(state);
    let mut right = width.saturating_sub(status_line.width() as u16 + 1);
    let notice = state.notice.as_ref().map(|notice| match notice {
        Notice::Info(text) => (text, NOTE),
        Notice::Error(text) => (text, NEGATIVE),
    });
    if notice.is_some_and(|(text, _)| text.width() + 2 > usize::from(right)) {
        right = width;
    } else {
        canvas.buffer.set_line(right, y, &status_line, width);
    }
    if let Some((text, style)) = notice {
        canvas.render_text(1, y, right, text, style);
        return;
    }

    let mut hints: Vec<_> = list_active_bindings(state)
        .into_iter()
        .unique_by(|binding| binding.get_primary_key())
        .filter(|binding| !binding.hint.is_empty())
        .collect();
    let measure_hints = |hints: &[&KeyBinding]| {
        hints.iter().map(|b| b.get_primary_key().len() + b.hint.len() + 3).sum::<usize>()
    };
    while measure_hints(&hints) > usize::from(right) && !hints.is_empty() {
        let drop_index =
            HINT_DROP_ORDER.iter().find_map(|&label| hints.iter().rposition(|b| b.hint == label));
        // The last two hints, help and quit, are dropped last.
        hints.remove(drop_index.unwrap_or(hints.len().saturating_sub(3)));
    }
    let mut x = 1;
    for binding in hints {
        let key_area = canvas.render_text(x, y, right, binding.get_primary_key(), KEY_HINT);
        let hint_area = canvas.render_text(key_area.right() + 1, y, right, binding.hint, PLAIN);
        canvas.frame_layout.click_targets.extend(
            binding
                .parse_key_codes()
                .next()
                .map(|code| (key_area.union(hint_area), ClickTarget::Key(code))),
        );
        x = hint_area.right() + 2;
    }
}

fn build_status_line(state: &AppState) -> Line<'static> {
    if !state.is_ready() {
        let progress = state.worker_progress.background.filter(|_| state.is_draft_visible());
        return progress.map_or_default(|progress| build_progress_line(progress, 0));
    }
    let is_wide = HeaderBarLayout::from_state(state).shows_dataset_name;
    let mut line = match (
        state.worker_progress.interactive.or(state.worker_progress.background),
        state.get_response(),
    ) {
        (Some(progress), _) => build_progress_line(progress, if is_wide { 10 } else { 0 }),
        (None, Some(response)) if is_wide => {
            create_span(format!("list in {}", format_duration(response.elapsed_seconds)), DIM)
                .into()
        }
        (None, _) => Line::default(),
    };
    if !is_wide {
        let source = state.data.get_source();
        let shortened_source = DataSource {
            title: truncate_to_width(&source.title, 20),
            is_synthetic: source.is_synthetic,
            ..Default::default()
        };
        line.push_span(create_span(format!("  {}", shortened_source.format_label()), BOLD));
    }
    line
}
