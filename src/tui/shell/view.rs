//! Renders a frame: the header, the active screen's panes, the footer, and any prompt or text
//! overlay.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Borders, Clear, Padding, Widget};
use unicode_width::UnicodeWidthStr;

use super::keymap::{DRAFT_GROUP_TITLE, HelpGroup, build_help_groups};
use super::status_bars::{HeaderBarLayout, render_footer};
use crate::tui::actions::export::wrap_shell_command;
use crate::tui::state::prompt::CHOICES_PANE_NAME;
use crate::tui::state::{AppState, OVERLAY_PANE_NAME, PromptPlacement, TextOverlay, VisiblePane};
use crate::tui::theme::{ACCENT, BOLD, DIM, KEY_HINT, PLAIN};
use crate::tui::widgets::{
    ClickTarget, ColumnSpec, FrameCanvas, FrameLayout, TableCell, TableLayout, build_progress_line,
    create_span, wrap_text,
};
use crate::util::text::truncate_to_width;

const MIN_TERMINAL_WIDTH: u16 = 30;
const MIN_TERMINAL_HEIGHT: u16 = 10;

pub fn compute_body_area(state: &AppState) -> Rect {
    let header_height = HeaderBarLayout::from_state(state).get_height();
    Rect::new(
        0,
        header_height,
        state.terminal_size.width,
        state.terminal_size.height.saturating_sub(header_height + 1),
    )
}

pub fn render_frame(state: &AppState, buffer: &mut Buffer) -> FrameLayout {
    let area = buffer.area;
    let progress =
        state.worker_progress.interactive.or(state.worker_progress.background).unwrap_or_default();
    let mut canvas = FrameCanvas {
        buffer,
        frame_layout: FrameLayout {
            axis_maxima: state.frame_layout.axis_maxima.clone(),
            ..FrameLayout::default()
        },
        previous_layout: &state.frame_layout,
        progress,
    };
    if area.width < MIN_TERMINAL_WIDTH || area.height < MIN_TERMINAL_HEIGHT {
        let message = "reclens needs a larger window, best 80×24 or more. q quits.";
        canvas.create_surface(area, "", 0).render_paragraph(message, DIM);
    } else {
        match &state.pending_load {
            None if state.has_data || state.input_draft.is_some() => {
                HeaderBarLayout::from_state(state).render(&mut canvas);
                state
                    .list_visible_panes()
                    .iter()
                    .for_each(|visible_pane| render_pane(state, visible_pane, &mut canvas));
            }
            None => {}
            Some(load_job) => {
                let mut surface =
                    canvas.create_surface(area.inner(Margin::new(4, area.height / 3)), "", 0);
                surface.render_paragraph(
                    &format!("reclens is opening {}", load_job.data_paths.join(", ")),
                    BOLD,
                );
                surface.render_line(build_progress_line(
                    state.worker_progress.interactive.unwrap_or_default(),
                    30,
                ));
            }
        }
        render_footer(state, &mut canvas);
        render_overlay(state, &mut canvas);
    }
    state.capabilities.apply_to_buffer(canvas.buffer);
    canvas.frame_layout
}

/// Renders a pane with its border, tabs and caption. In compact mode only the top border is
/// rendered, which saves one row per pane.
fn render_pane(state: &AppState, visible_pane: &VisiblePane, canvas: &mut FrameCanvas) {
    let VisiblePane { area, pane, ref tab_names, is_focused } = *visible_pane;
    if area.width < 6 || area.height < 2 {
        return;
    }
    let is_compact = state.is_compact();
    let block = Block::new()
        .borders(if is_compact { Borders::TOP } else { Borders::ALL })
        .border_type(BorderType::Rounded)
        .border_style(if is_focused { ACCENT } else { DIM });
    let mut inner_area = block.inner(area).inner(Margin::new(u16::from(!is_compact), 0));
    inner_area.width -= u16::from(is_compact);
    block.render(area, canvas.buffer);
    canvas.frame_layout.click_targets.push((area, ClickTarget::Pane(pane.name)));

    let right = area.right() - 1;
    let other_tabs_width: usize =
        tab_names.iter().filter(|&&name| name != pane.name).map(|name| name.len() + 3).sum();
    let title =
        Some((pane.title)(state)).filter(|title| !title.is_empty()).unwrap_or(pane.name.into());
    // If the width is insufficient, first replace the title with the pane name, then replace the
    // other tab names with a counter.
    let can_fit =
        |text: &str| text.width().min(20) + other_tabs_width + 4 <= usize::from(area.width);
    let title = if !can_fit(&title) && can_fit(pane.name) { pane.name.into() } else { title };
    let can_fit_tab_names = can_fit(&title);
    let mut x = area.x + 1;
    for (tab_index, &name) in tab_names.iter().enumerate() {
        let tab_area = if name == pane.name {
            let tab_counter = if can_fit_tab_names || tab_names.len() == 1 {
                String::new()
            } else {
                format!(" ({}/{})", tab_index + 1, tab_names.len())
            };
            let max_title_width =
                usize::from(area.width - 4).saturating_sub(if can_fit_tab_names {
                    other_tabs_width
                } else {
                    tab_counter.len()
                });
            let style = if is_focused { KEY_HINT } else { BOLD };
            canvas.render_text(
                x,
                area.y,
                right,
                &format!(" {}{tab_counter} ", truncate_to_width(&title, max_title_width)),
                Style::reset().patch(style),
            )
        } else if can_fit_tab_names {
            canvas.render_text(x, area.y, right, &format!(" {name} "), Style::reset())
        } else {
            continue;
        };
        canvas.frame_layout.click_targets.push((tab_area, ClickTarget::Pane(name)));
        x = tab_area.right() + 1;
    }

    let caption = (pane.caption)(state);
    let (min_x, y) = if is_compact { (x, area.y) } else { (area.x + 1, area.bottom() - 1) };
    let start = right.saturating_sub(caption.width() as u16 + 2);
    if !caption.is_empty() && (start >= min_x || !is_compact) {
        canvas.render_text(
            start.max(min_x),
            y,
            right,
            &format!(" {caption} "),
            Style::reset().patch(DIM),
        );
    }
    let mut surface = canvas.create_surface(inner_area, pane.name, pane.get_cursor(state));
    surface.is_focused = is_focused && state.prompt.is_none();
    (pane.render)(state, &mut surface);
}

const POPUP_WIDTH: u16 = 76;
const PICKER_WIDTH: u16 = 96;
const HELP_COLUMN_WIDTH: u16 = 66;
const MAX_VISIBLE_CHOICES: usize = 14;

pub fn render_overlay(state: &AppState, canvas: &mut FrameCanvas) {
    let width = POPUP_WIDTH.min(state.terminal_size.width - 4);
    if let Some(prompt) =
        state.prompt.as_ref().filter(|prompt| prompt.placement == PromptPlacement::Popup)
    {
        // A picker pane needs extra rows for its header and footnote, and extra width for its
        // descriptions.
        let (width, extra_row_count) = match prompt.pane {
            Some(_) => (PICKER_WIDTH.min(state.terminal_size.width - 4), 4),
            None => (width, 0),
        };
        let mut lines = if prompt.description.is_empty() {
            Vec::new()
        } else {
            wrap_text(&prompt.description, PLAIN, width)
        };
        // Limit the description to half the terminal height, so that the choices remain visible.
        lines.truncate(usize::from(state.terminal_size.height) / 2);
        lines.push(prompt.render_input_line("› ", width));
        let area = render_popup(
            canvas,
            &prompt.title,
            "",
            width,
            lines.len() + prompt.choices.len().min(MAX_VISIBLE_CHOICES) + extra_row_count,
        );
        let mut surface = canvas.create_surface(area, CHOICES_PANE_NAME, prompt.cursor);
        surface.render_lines(lines);
        match prompt.pane {
            Some(pane) => (pane.render)(state, &mut surface),
            None => prompt.render_choices(&mut surface),
        }
    } else if let Some(overlay) = &state.overlay {
        let (title, width, lines) = match overlay {
            TextOverlay::Commands(commands) => return render_commands(state, commands, canvas),
            TextOverlay::Help if state.terminal_size.width >= 2 * HELP_COLUMN_WIDTH + 6 => (
                "Keys",
                2 * HELP_COLUMN_WIDTH + 2,
                arrange_in_two_columns(render_help_groups(state, HELP_COLUMN_WIDTH)),
            ),
            TextOverlay::Help => {
                ("Keys", width, render_help_groups(state, width).join(&Line::default()))
            }
            TextOverlay::Text { title, paragraphs } => {
                let paragraphs = paragraphs.iter().map(|paragraph| {
                    paragraph.lines().flat_map(|line| wrap_text(line, PLAIN, width)).collect()
                });
                (title.as_str(), width, paragraphs.collect::<Vec<Vec<_>>>().join(&Line::default()))
            }
        };
        let area =
            render_popup(canvas, title, " ↑↓ scroll, any other key closes ", width, lines.len());
        canvas
            .create_surface(area, OVERLAY_PANE_NAME, state.get_cursor(OVERLAY_PANE_NAME))
            .render_scrollable_lines(lines);
    }
}

/// Renders `commands` without borders and with shell line continuations, so that they can be copied
/// and pasted.
fn render_commands(state: &AppState, commands: &[Vec<String>], canvas: &mut FrameCanvas) {
    let area = canvas.buffer.area;
    Clear.render(area, canvas.buffer);
    let mut lines = wrap_text(
        "# This view as commands. Hold Shift to select; any key closes.",
        DIM,
        area.width,
    );
    for arguments in commands {
        lines.push(Line::default());
        lines.extend(
            wrap_shell_command(arguments, area.width.into())
                .iter()
                .map(|line| create_span(line, PLAIN).into()),
        );
    }
    canvas
        .create_surface(area, OVERLAY_PANE_NAME, state.get_cursor(OVERLAY_PANE_NAME))
        .render_scrollable_lines(lines);
}

/// Clears a centered area, renders its border, and returns the inner area.
fn render_popup(
    canvas: &mut FrameCanvas,
    title: &str,
    caption: &str,
    width: u16,
    row_count: usize,
) -> Rect {
    let screen_area = Rect { height: canvas.buffer.area.height - 1, ..canvas.buffer.area };
    let height = (row_count + 2).min(usize::from(screen_area.height)) as u16;
    let area = screen_area.centered(Constraint::Length(width + 4), Constraint::Length(height));
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(ACCENT)
        .padding(Padding::horizontal(1))
        .title(create_span(format!(" {title} "), KEY_HINT))
        .title_bottom(Line::from(create_span(caption, DIM)).right_aligned());
    let inner_area = block.inner(area);
    // Blank any double-width character in the column left of the popup, since it would overlap the
    // border.
    for y in (area.top()..area.bottom()).filter(|_| area.x > 0) {
        let cell = &mut canvas.buffer[(area.x - 1, y)];
        if cell.symbol().width() > 1 {
            cell.set_symbol(" ");
        }
    }
    Clear.render(area, canvas.buffer);
    block.render(area, canvas.buffer);
    canvas.frame_layout.click_targets.clear();
    inner_area
}

/// Renders one block of lines per binding group, starting with the active screen's group.
fn render_help_groups(state: &AppState, width: u16) -> Vec<Vec<Line<'static>>> {
    let render_group = |(title, entries): HelpGroup| {
        let table = TableLayout::new([
            ColumnSpec::new_text("", 11, 11),
            ColumnSpec::new_text("", 8, usize::from(width)),
        ]);
        let rows = entries.into_iter().map(|(keys, help)| {
            let primary_keys: Vec<_> =
                keys.split(" / ").filter_map(|keys| keys.split(' ').next()).collect();
            [
                TableCell::with_style(primary_keys.join(" ").replace("Shift-", "S-"), KEY_HINT),
                help.into(),
            ]
        });
        [
            vec![Line::from(create_span(format!("{title:0$}", usize::from(width)), BOLD))],
            table.render_lines(width, rows),
        ]
        .concat()
    };
    let mut groups = build_help_groups();
    let active_title =
        if state.is_draft_visible() { DRAFT_GROUP_TITLE } else { state.get_active_screen().title };
    groups.sort_by_key(|(title, _)| !title.ends_with(active_title));
    groups.into_iter().map(render_group).collect()
}

fn arrange_in_two_columns(groups: Vec<Vec<Line<'static>>>) -> Vec<Line<'static>> {
    let half_line_count = groups.iter().map(Vec::len).sum::<usize>() / 2;
    let (mut left, mut right) = (Vec::new(), Vec::new());
    for group in groups {
        let is_left = right.is_empty() && left.len() + group.len() / 2 < half_line_count;
        if is_left { &mut left } else { &mut right }.extend(group);
    }
    left.resize(left.len().max(right.len()), Line::raw(" ".repeat(HELP_COLUMN_WIDTH.into())));
    for (left, right) in left.iter_mut().zip(right) {
        left.spans.extend([create_span("  ", PLAIN)].into_iter().chain(right.spans));
    }
    left
}
