//! The boutique simulator: its committed sample files, and a round trip of its events through log
//! import.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use reclens::internals::config::{Options, SETTINGS_FILE_NAME};
use reclens::internals::data::{DEFAULT_SEED, ProductIndex, Step, TypedIndex};
use reclens::internals::io::samples::SAMPLE_DATASETS;
use reclens::internals::io::weblog::{LineOutcome, Preset};
use reclens::internals::simulation::SimulatedShop;
use reclens::internals::util::time::Timestamp;

use super::support::*;
use crate::support::run_in_thread_pool;

pub static BOUTIQUE: LazyLock<SimulatedShop> =
    LazyLock::new(|| SimulatedShop::from_seed(DEFAULT_SEED));

/// Decompresses `bytes` if `name` ends in `.gz`, because compressed output may vary between
/// compressor versions.
fn decompress_file_if_gzipped(name: &str, bytes: &[u8]) -> Vec<u8> {
    if !name.ends_with(".gz") {
        return bytes.to_vec();
    }
    let mut decompressed = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut decompressed).unwrap();
    decompressed
}

#[test]
fn committed_sample_files_match_simulator_output() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("sample-data/boutique");
    for (name, bytes) in
        [BOUTIQUE.render_tables().unwrap(), BOUTIQUE.generate_logs().to_files().unwrap()].concat()
    {
        let committed = std::fs::read(directory.join(&name)).unwrap();
        assert!(
            decompress_file_if_gzipped(&name, &bytes)
                == decompress_file_if_gzipped(&name, &committed),
            "{name} differs"
        );
    }
}

#[test]
fn different_seed_generates_different_dataset_of_similar_size() {
    let boutique = SimulatedShop::from_seed(7);
    assert!(boutique.collect_events() != BOUTIQUE.collect_events());
    let dataset = boutique.to_dataset();
    assert_eq!(dataset.events.values().len(), boutique.collect_events().len());
    assert!((1950..=2000).contains(&dataset.customers.len()));
    let table = &dataset.product_table;
    let names = (0..278)
        .map(|index| table.attributes.get_cell(table.rows[ProductIndex::from_usize(index)][0], 0));
    assert_eq!(names.unique().count(), dataset.products.len());
}

#[test]
fn test_set_buyers_cover_every_activity_level() {
    let (events, searches) = (BOUTIQUE.collect_events(), BOUTIQUE.collect_searches());
    let cutoff = events[events.len() * 4 / 5].0;
    let (training_events, test_events) =
        events.split_at(events.partition_point(|event| event.0 < cutoff));
    let mut purchases_by_customer = BTreeMap::<&str, BTreeSet<&str>>::new();
    for &(_, customer, product, step) in training_events {
        purchases_by_customer
            .entry(customer)
            .or_default()
            .extend((step == Step::Purchase).then_some(product));
    }
    let searchers: BTreeSet<_> = searches.iter().filter(|s| s.0 < cutoff).map(|s| s.1).collect();
    let buyers = test_events.iter().filter(|event| event.3 == Step::Purchase).map(|e| e.1).unique();
    let groups = buyers.filter_map(|customer| {
        match purchases_by_customer.get(customer).map(BTreeSet::len) {
            None => searchers.contains(customer).then_some("searched"),
            Some(0) => Some("browsed"),
            Some(1..=4) => Some("bought a few"),
            Some(_) => Some("bought many"),
        }
    });
    let group_sizes = groups.counts();
    assert!(
        group_sizes.len() == 4 && group_sizes.values().all(|&size| size >= 50),
        "{group_sizes:?}"
    );
}

#[test]
fn samples_fit_size_limit_and_have_valid_settings() {
    let pattern = concat!(env!("CARGO_MANIFEST_DIR"), "/sample-data/**/*.*");
    let file_sizes =
        glob::glob(pattern).unwrap().map(|path| path.unwrap().metadata().unwrap().len());
    assert!((1..5_000_000).contains(&file_sizes.sum::<u64>()));
    for sample in SAMPLE_DATASETS {
        let (_, bytes) = sample.files.iter().find(|(name, _)| *name == SETTINGS_FILE_NAME).unwrap();
        let options =
            Options::from_toml(str::from_utf8(bytes).unwrap(), sample.name, Path::new(""));
        let is_synthetic = options.unwrap().synthetic == Some(true);
        assert_eq!(is_synthetic, sample.description.contains("synthetic"));
    }
}

/// One customer's actions, sorted by description and then by time. Import preserves only the ids of
/// logged-in customers.
type CustomerActions = Vec<(String, Timestamp)>;

fn group_actions_by_customer(
    rows: impl Iterator<Item = (String, (String, Timestamp))>,
) -> Vec<(String, CustomerActions)> {
    let customers = rows.into_group_map().into_iter();
    let sorted = customers.map(|(id, actions)| (id, actions.into_iter().sorted().collect_vec()));
    // The last request of a visit is never cached, so its timestamp is exact.
    let compute_sort_key = |actions: &CustomerActions| {
        actions.iter().map(|(action, time)| (*time, action.clone())).max()
    };
    sorted.sorted_by_key(|(_, actions)| (compute_sort_key(actions), actions.len())).collect()
}

fn assert_round_trip(boutique: &SimulatedShop) {
    let logs = boutique.generate_logs();
    let fixture = ImportFixture::new(Preset::Boutique.rules(), &[&logs.iis, &logs.nginx]);
    let output = fixture.run().unwrap();

    let events = boutique
        .collect_events()
        .into_iter()
        .map(|(time, id, product, step)| (id, format!("{product} {step}"), time));
    let searches = boutique
        .collect_searches()
        .into_iter()
        .map(|(time, id, query)| (id, query.to_owned(), time));
    let logged = events.chain(searches).filter(|row| SimulatedShop::LOG_PERIOD.contains(&row.2));
    let expected =
        group_actions_by_customer(logged.map(|(id, action, time)| (id.to_owned(), (action, time))));
    let rows = output.events.iter().chain(output.searches.as_ref().unwrap());
    let actual = group_actions_by_customer(
        rows.map(|row| (row[1].clone(), (row[2..].join(" "), row[0].parse().unwrap()))),
    );

    let mut delayed_count = 0;
    for ((id, expected), (actual_id, actual)) in expected.iter().zip_eq(&actual) {
        assert!(
            actual_id == id || actual_id.starts_with("visitor-"),
            "expected customer {id}, found {actual_id}"
        );
        for ((action, time), (actual_action, actual_time)) in expected.iter().zip_eq(actual) {
            assert_eq!(action, actual_action);
            assert!((0..2 * Timestamp::MINUTE).contains(&(actual_time.0 - time.0)));
            delayed_count += usize::from(actual_time != time);
        }
    }
    // A cached page view gets the timestamp of the next request.
    assert_eq!(
        (delayed_count, output.report.cached_page_count),
        (logs.cached_page_count, logs.cached_page_count)
    );
    assert!(logs.cached_page_count > 50 && actual.iter().any(|(id, _)| id.starts_with('C')));
    for outcome in [
        LineOutcome::Asset,
        LineOutcome::Robot,
        LineOutcome::Failed,
        LineOutcome::Removal,
        LineOutcome::Unconfirmed,
    ] {
        assert!(output.report.line_counts[outcome] > 0, "no {outcome}");
    }
    assert_eq!(output.report.collect_warnings(), [""; 0]);
}

#[test]
fn default_seed_round_trips_through_import() {
    assert_round_trip(&BOUTIQUE);
}

#[test]
fn different_seed_round_trips_through_import() {
    assert_round_trip(&SimulatedShop::from_seed(3));
}

#[test]
fn thread_count_and_log_order_do_not_affect_output() {
    let logs = BOUTIQUE.generate_logs();
    let mut fixture = ImportFixture::new(Preset::Boutique.rules(), &[logs.iis, logs.nginx]);
    fixture.import.can_overwrite = true;
    let runs = [1, 4].map(|thread_count| {
        fixture.import.log_paths.reverse();
        run_in_thread_pool(thread_count, || fixture.run().unwrap())
    });
    assert!(runs[0] == runs[1]);
    assert_eq!(runs[0].report.to_json(), runs[1].report.to_json());
}
