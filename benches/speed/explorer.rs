//! Latency benchmarks of the explorer with its default settings.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use reclens::internals::tui::{ExplorerApp, LaunchOptions};
use reclens::internals::util::Result;
use reclens::internals::util::text::format_duration;

use crate::print_measurement;

const KEY_PRESS_COUNT: usize = 300;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3600);
/// A typical key repeat interval, which is long enough for background jobs to start.
const KEY_REPEAT_INTERVAL: Duration = Duration::from_millis(30);

struct ExplorerHarness {
    app: ExplorerApp,
    buffer: Buffer,
    start_time: Instant,
}

impl ExplorerHarness {
    fn from_data_path(data_path: &str) -> Result<Self> {
        let start_time = Instant::now();
        let app = ExplorerApp::new(LaunchOptions {
            data_paths: vec![data_path.into()],
            ..LaunchOptions::default()
        });
        let mut explorer =
            Self { app, buffer: Buffer::empty(Rect::new(0, 0, 140, 40)), start_time };
        explorer.render_response();
        explorer.app.check_fatal_error().map(|()| explorer)
    }

    fn render_response(&mut self) {
        self.app.wait_for_response(RESPONSE_TIMEOUT);
        self.buffer.reset();
        self.app.render(&mut self.buffer);
    }

    /// Sends `key` and returns the seconds until the frame with the new list is rendered.
    fn measure_key_press(&mut self, key: char) -> f64 {
        let start = Instant::now();
        self.app.handle_event(Event::Key(KeyCode::Char(key).into()));
        self.render_response();
        start.elapsed().as_secs_f64()
    }

    fn has_screen_text(&mut self, text: &str) -> bool {
        self.render_response();
        self.buffer.content.iter().map(|cell| cell.symbol()).collect::<String>().contains(text)
    }

    fn print_elapsed_time(&self, label: &str) {
        print_measurement(label, format_duration(self.start_time.elapsed().as_secs_f64()));
    }
}

pub fn benchmark_explorer(data_path: &str) -> Result<()> {
    benchmark_evaluation(data_path)?;
    benchmark_key_latency(data_path)?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak_memory) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        print_measurement("peak memory of the process so far", peak_memory.trim());
    }
    Ok(())
}

fn benchmark_evaluation(data_path: &str) -> Result<()> {
    let mut explorer = ExplorerHarness::from_data_path(data_path)?;
    explorer.print_elapsed_time("start to the first list");
    explorer.start_time = Instant::now();
    explorer.measure_key_press('2');
    // "Item-kNN" appears only in the ranking of all generators.
    while !explorer.has_screen_text("Item-kNN")
        && explorer.app.process_next_message(Duration::from_secs(600))
    {}
    explorer.print_elapsed_time("Evaluate, to the first ranking of all generators");
    explorer.app.wait_until_idle();
    explorer.print_elapsed_time("Evaluate, to its last figure");
    Ok(())
}

/// Measures key-to-frame latency while tuning runs in the background, since tuning has the highest
/// CPU utilization.
fn benchmark_key_latency(data_path: &str) -> Result<()> {
    for (label, keys) in [
        ("another k", "++++++++++----------"),
        ("another customer", "J"),
        ("another screen", "2171"),
    ] {
        let mut explorer = ExplorerHarness::from_data_path(data_path)?;
        "T1".chars().for_each(|key| _ = explorer.measure_key_press(key));
        let measure_repeated_press = |key| {
            std::thread::sleep(KEY_REPEAT_INTERVAL);
            while explorer.app.process_next_message(Duration::ZERO) {}
            explorer.measure_key_press(key)
        };
        let mut latencies: Vec<_> =
            keys.chars().cycle().take(KEY_PRESS_COUNT).map(measure_repeated_press).collect();
        latencies.sort_by(f64::total_cmp);
        let [median, p99, maximum] =
            [KEY_PRESS_COUNT / 2, KEY_PRESS_COUNT * 99 / 100, KEY_PRESS_COUNT - 1]
                .map(|index| format_duration(latencies[index]));
        print_measurement(
            &format!("key to frame, {label}"),
            format!("median {median}, 99th percentile {p99}, most {maximum}"),
        );
    }
    Ok(())
}
