//! The public library API: parity with the CLI, error variants, cancellation and concurrency.

use std::assert_matches;
use std::sync::Barrier;

use itertools::Itertools;
use rayon::prelude::*;
use reclens::internals::simulation::SimulatedShop;
use reclens::{
    AudienceRequest, DataError, Error, List, ListRequest, Note, Options, Setting, Shop,
    ShopBuilder, Step, Subject, Task, TrialRole, Voter,
};
use serde_json::{Value, json};

use crate::support::{CommandOutput, TestDirectory, query_rows, run_in_thread_pool, run_reclens};

/// Parses `flags`, which has the form `--name value --name value`.
pub fn parse_options(flags: &str) -> Options {
    let set_option =
        |options: Options, (name, value): (&str, &str)| options.set(&name[2..], value).unwrap();
    flags.split_whitespace().tuples().fold(Options::new(), set_option)
}

#[track_caller]
fn assert_approximately_equal(actual: f64, expected: &Value) {
    assert!((actual - expected.as_f64().unwrap()).abs() < 1e-6, "{actual} is not {expected}");
}

/// Asserts that stderr consists of exactly `shop.notes()`, `notes` and `significance_summaries`, in
/// that order.
#[track_caller]
pub fn assert_stderr_matches(
    output: &CommandOutput,
    shop: &Shop,
    notes: &[Note],
    significance_summaries: &[String],
) {
    let notes = shop.notes().iter().chain(notes).map(Note::to_string);
    assert_eq!(
        output.stderr.trim_end(),
        notes.chain(significance_summaries.iter().cloned()).join("\n")
    );
}

#[track_caller]
fn assert_same_lists(lists: &[List], rows: &[Value]) {
    let items = lists.iter().flat_map(|list| list.items.iter().map(move |item| (list, item)));
    assert!(!rows.is_empty());
    for ((list, item), row) in items.zip_eq(rows) {
        assert_eq!(row["customer"], list.customer.as_deref().unwrap_or("new visitor"));
        assert!(row["product"] == item.product && row["name"] == item.name, "{item:?}, {row}");
        match item.score {
            Some(score) => assert_approximately_equal(score, &row["score"]),
            None => assert_eq!(row["source"], "best-seller"),
        }
    }
}

#[test]
fn recommend_all_matches_cli() {
    let shop = Shop::load("sample:boutique").unwrap();
    for flags in ["", "--generator ease --top 3 --only Material=Wool", "--clusters 4 --cut auto"] {
        let recommender = shop.recommender(&parse_options(flags)).unwrap();
        let lists: Vec<_> = recommender.recommend_all().try_collect().unwrap();
        assert_same_lists(&lists, &query_rows(&format!("recommend sample:boutique {flags}")));
        assert_eq!(recommender.recommend(lists[7].customer.as_ref().unwrap()).unwrap(), lists[7]);
    }
}

#[test]
fn visitor_and_what_if_results_match_cli() {
    let flags = "--generator weighted --embedding tfidf";
    let recommender =
        Shop::load("sample:boutique").unwrap().recommender(&parse_options(flags)).unwrap();
    for (subject, subject_flags) in [
        (Subject::customer("C0042"), "--customer C0042"),
        (Subject::visitor().searched("wool"), "--search wool"),
        (Subject::visitor().clicked("P001").bought("P002"), "--clicked P001 --bought P002"),
        (Subject::customer("C0042").searched("linen"), "--customer C0042 --search linen"),
    ] {
        let query_command =
            |command| query_rows(&format!("{command} sample:boutique {flags} {subject_flags}"));
        assert_same_lists(
            &[recommender.recommend(subject.clone()).unwrap()],
            &query_command("recommend"),
        );
        let neighbors = recommender.neighbors(subject).unwrap();
        assert!(!neighbors.is_empty(), "{subject_flags}");
        for (neighbor, row) in neighbors.iter().zip_eq(query_command("neighbors")) {
            assert_eq!(row["neighbor"], neighbor.customer);
            assert_approximately_equal(neighbor.similarity, &row["similarity"]);
        }
    }
    let list = recommender.recommend(Subject::visitor().searched("qqqqzzzz")).unwrap();
    assert!(list.notes[0].contains("`qqqqzzzz` is not known"), "{:?}", list.notes);
}

#[test]
fn explanation_matches_cli() {
    let recommender = Shop::load("sample:textbook").unwrap().recommender(&Options::new()).unwrap();
    let explanation = recommender.explain("CID0001", "15").unwrap();
    let expected =
        run_reclens("explain sample:textbook --customer CID0001 --product 15").parse_json();
    assert_approximately_equal(explanation.score, &0.804505.into());
    assert!(explanation.rank == Some(1) && expected["reason"] == explanation.reason);
    for (part, expected) in
        explanation.parts.iter().zip_eq(expected["neighbors"].as_array().unwrap())
    {
        assert_matches!(&part.voter, Voter::Neighbor(voter) if expected["neighbor"] == voter.customer);
        assert_approximately_equal(part.value, &expected["part"]);
    }
    let bayes = explanation.bayes.unwrap();
    assert_approximately_equal(bayes.prior, &expected["prior"]);
    assert_approximately_equal(bayes.posterior, &expected["posterior"]);
    for (factor, expected) in bayes.factors.iter().zip_eq(expected["evidence"].as_array().unwrap())
    {
        assert!(expected["feature"] == factor.feature && expected["value"] == factor.value);
        assert_approximately_equal(factor.if_bought, &expected["yes"]["likelihood"]);
        assert_approximately_equal(factor.if_not, &expected["no"]["likelihood"]);
    }
}

#[test]
fn evaluation_metrics_and_significance_summaries_match_cli() {
    let flags =
        "--generator mfp,cbbm --neighbors 5,20 --top 4  --clusters 8 --ignore P001 --embedding dm";
    let shop = Shop::load("sample:boutique").unwrap();
    let evaluation = shop.evaluate(&parse_options(flags)).unwrap();
    let output = run_reclens(&format!("evaluate sample:boutique {flags} --format json"));
    assert!(evaluation.verdicts.iter().any(|summary| summary.contains("own products")));
    assert_stderr_matches(&output, &shop, &evaluation.notes, &evaluation.verdicts);
    for (score, row) in evaluation.scores.iter().zip_eq(output.parse_rows()) {
        assert!(row["generator"] == score.generator && row["similarity"] == score.similarity);
        assert!(row["neighbors"] == score.neighbors && row["top"] == score.top);
        assert_eq!(row["customers"], evaluation.customers);
        let (low, high) = score.f1_interval.unwrap();
        for (metric, column) in [
            (score.precision, "precision"),
            (score.recall, "recall"),
            (score.f1, "f1"),
            (low, "f1_low"),
            (high, "f1_high"),
            (score.hit_rate, "hit_rate"),
            (score.ndcg, "ndcg"),
            (score.coverage, "coverage"),
            (score.filled, "filled"),
        ] {
            assert_approximately_equal(metric, &row[column]);
        }
    }
}

#[test]
fn shop_builder_matches_file_loader() {
    let directory = TestDirectory::new();
    directory.run("sample boutique shop").assert_success();
    let boutique = SimulatedShop::from_seed(42);
    let mut builder = ShopBuilder::with_features(["Image", "Price", "Fashion Trend", "Material"]);
    for line in directory.read_file("shop/products.csv").lines().skip(1) {
        let cells = line.split(',').collect_vec();
        builder.product(cells[0], cells[1], cells[2..].iter().copied()).unwrap();
    }
    for (time, customer, product, step) in boutique.collect_events().into_iter().rev() {
        builder.event(time.0 / 1_000_000, customer, product, step).unwrap();
    }
    for (time, customer, query) in boutique.collect_searches() {
        builder.search(time.0 / 1_000_000, customer, query).unwrap();
    }
    let flags =
        "--generator cbbm --neighbors 9 --similarity hybrid --embedding tfidf --cut 2024-05-01";
    let recommender = builder.build().recommender(&parse_options(flags)).unwrap();
    let lists: Vec<_> = recommender.recommend_all().try_collect().unwrap();
    assert_same_lists(
        &lists,
        &directory.run(&format!("recommend shop {flags} --format json")).parse_rows(),
    );
}

#[test]
fn rejects_invalid_options() {
    for (name, value) in [
        ("k", "0"),
        ("top", "-1"),
        ("smoothing", "NaN"),
        ("generator", "x"),
        ("kk", "1"),
        ("threads", "1"),
    ] {
        assert_matches!(Options::new().set(name, value).err(), Some(Error::Usage(_)), "{name}");
    }
    assert!(Options::new().set_all("k", [0; 0]).is_err());
    let shop = Shop::load("sample:textbook").unwrap();
    for flags in ["--neighbors 2,3", "--encoding euc-kr"] {
        assert_matches!(
            shop.recommender(&parse_options(flags)).err(),
            Some(Error::Usage(_)),
            "{flags}"
        );
    }
    let recommender = shop.recommender(&parse_options("--neighbors 1000000000")).unwrap();
    assert_eq!(recommender.recommend("CID0001").unwrap().items.len(), 3);
    assert!(recommender.recommend("CID001").unwrap_err().to_string().contains("CID0001"));
    assert_matches!(
        recommender.explain("CID0001", "absent"),
        Err(Error::Data(DataError::Unknown(_)))
    );
}

#[test]
fn rejects_invalid_rows_and_insufficient_data() {
    let mut builder = ShopBuilder::with_features(["Color"]);
    assert!(builder.event(None, "", "p", Step::Purchase).is_err());
    assert!(builder.event(1_700_000_000_000, "c", "p", Step::Purchase).is_err());
    assert!(builder.search(i64::MAX, "c", "coat").is_err());
    assert!(builder.product("p", "Coat", ["red", "wool"]).is_err());
    let (empty_shop, default_options) = (builder.build(), Options::new());
    assert_matches!(empty_shop.recommender(&default_options).err(), Some(Error::Data(_)));
    assert_matches!(empty_shop.evaluate(&default_options).err(), Some(Error::Data(_)));

    let mut builder = ShopBuilder::new();
    builder.event(0, "c", "p", Step::Purchase).unwrap();
    let single_event_shop = builder.build();
    assert_eq!(
        single_event_shop.recommender(&default_options).unwrap().recommend("c").unwrap().items,
        []
    );
    for flags in ["--generator cbbm", "--similarity keywords"] {
        assert_matches!(
            single_event_shop.recommender(&parse_options(flags)).err(),
            Some(Error::Data(DataError::Unsupported(_))),
            "{flags}"
        );
    }
}

#[test]
fn ambiguous_load_succeeds_with_suggested_option() {
    let directory = TestDirectory::new()
        .with_file("e.csv", "time,customer,product\n3/4/2024,a,p\n5/6/2024,b,q\n");
    let path = directory.path().join("e.csv");
    let Err(Error::Ambiguous(question)) = Shop::load(&path) else {
        panic!("expected `Error::Ambiguous`")
    };
    let choice = &question.choices[0];
    let resolved_options = Options::new().set(choice.option, &choice.value).unwrap();
    let recommender =
        Shop::load_with([path], &resolved_options).unwrap().recommender(&resolved_options).unwrap();
    let list = std::thread::spawn(move || recommender.recommend("a")).join().unwrap().unwrap();
    assert_eq!(list.items[0].product, "q");
}

fn load_boutique() -> Shop {
    Shop::load("sample:boutique").unwrap()
}

#[test]
fn list_reasons_and_notes_match_cli() {
    let (shop, flags) = (load_boutique(), "--generator mfp --clusters 4 --cut auto --top 2");
    let request = ListRequest { reasons: true, ..ListRequest::default() };
    let (batch, mut items) = (shop.lists(&parse_options(flags), &request).unwrap(), Vec::new());
    let mut notes = batch.notes().to_vec();
    let batch_notes = batch.for_each_block(|lists| {
        items.extend(lists.into_iter().flat_map(|list| list.items));
        Ok(())
    });
    notes.extend(batch_notes.unwrap());
    let output = run_reclens(&format!("recommend sample:boutique {flags} --reasons --format json"));
    assert_stderr_matches(&output, &shop, &notes, &[]);
    for (item, row) in items.iter().zip_eq(output.parse_rows()) {
        assert_eq!((&json!(item.product), &json!(item.reason)), (&row["product"], &row["reason"]));
    }
}

#[test]
fn group_scores_match_cli() {
    let (shop, flags) = (load_boutique(), "--generator mfp --by history");
    let evaluation = shop.evaluate(&parse_options(flags)).unwrap();
    let output = run_reclens(&format!("evaluate sample:boutique {flags} --format json"));
    assert_stderr_matches(&output, &shop, &evaluation.notes, &evaluation.verdicts);
    for (score, row) in evaluation.scores.iter().zip_eq(output.parse_rows()) {
        assert!(row["history"] == json!(score.group) && row["customers"] == score.customers);
    }
    assert_eq!(
        evaluation.scores.iter().map(|score| score.customers).sum::<usize>(),
        evaluation.customers
    );
}

#[test]
fn saved_tuning_settings_match_cli() {
    let (shop, directory) = (load_boutique(), TestDirectory::new());
    let flags = "--generator mfp,cbbm --similarity purchases --clusters 0 --smoothing 0.1,10";
    let tuning = shop.tune(&parse_options(flags)).unwrap();
    shop.save_settings(&tuning.chosen, directory.path().join("library.toml")).unwrap();
    let rows = directory
        .run(&format!("tune sample:boutique {flags} --save command.toml --format json"))
        .parse_rows();
    assert_eq!(directory.read_file("library.toml"), directory.read_file("command.toml"));
    for (trial, row) in tuning.trials.iter().zip_eq(rows) {
        assert_eq!((&json!(trial.window), &json!(trial.role)), (&row["window"], &row["role"]));
    }
    let selected_trial =
        tuning.trials.iter().find(|trial| trial.role == Some(TrialRole::Choice)).unwrap();
    assert_eq!(json!(tuning.chosen)["generator"], selected_trial.score.generator);
}

#[test]
fn generator_specific_option_is_swept_only_for_that_generator() {
    let query_evaluation = |flags| {
        run_reclens(&format!("evaluate sample:boutique {flags} --format json")).parse_rows()
    };
    let sweep_rows = query_evaluation("--generator mfp,cbbm --smoothing 0,10");
    let settings = sweep_rows.iter().map(|row| json!([row["generator"], row["smoothing"]]));
    assert_eq!(
        json!(settings.collect_vec()),
        json!([["mfp", null], ["cbbm", 0.0], ["cbbm", 10.0]])
    );
    assert_eq!(sweep_rows[2]["f1"], query_evaluation("--generator cbbm --smoothing 10")[0]["f1"]);
    assert_ne!(sweep_rows[1]["f1"], sweep_rows[2]["f1"]);
}

#[test]
fn audience_matches_cli() {
    let (shop, products) = (load_boutique(), vec!["P001".into()]);
    let result =
        shop.audiences(&Options::new(), &AudienceRequest { products, keep: Vec::new() }).unwrap();
    let output = run_reclens("audience sample:boutique --product P001 --format json");
    assert_stderr_matches(&output, &shop, &result.notes, &[]);
    for (member, row) in result.audiences[0].members.iter().zip_eq(output.parse_rows()) {
        assert!(row["customer"] == member.customer && row["reason"] == member.reason);
    }
}

#[test]
fn report_includes_settings_and_requested_customer() {
    let (shop, options) =
        (Shop::load("sample:textbook").unwrap(), parse_options("--validation-cut holdout"));
    let html = shop.report(&options, &[Subject::customer("CID0002")]).unwrap().html;
    assert!(html.contains("validation-cut") && html.contains("CID0002"));
}

#[test]
fn errors_expose_variant_and_related_setting() {
    assert_matches!(Shop::load("absent.csv").err(), Some(Error::Data(DataError::Unreadable(_))));
    let textbook = Shop::load("sample:textbook").unwrap();
    let Err(Error::Data(DataError::Unsupported(message))) =
        textbook.recommender(&parse_options("--similarity keywords"))
    else {
        panic!("expected `DataError::Unsupported`: sample:textbook has no searches")
    };
    assert_eq!(message.settings().collect_vec(), [Setting::Searches]);
    let save_result = textbook.save_settings(&Options::new(), "absent/folder/best.toml");
    assert_matches!(save_result.err(), Some(Error::Data(DataError::Unwritable(_))));
}

#[test]
fn task_reports_progress_and_cancels_only_watched_requests() {
    let (shop, task, options) =
        (load_boutique(), Task::default(), parse_options("--generator mfp"));
    shop.watched_by(&task).evaluate(&options).unwrap();
    assert_eq!(task.progress().share, Some(1.0));
    task.cancel();
    assert_eq!(shop.watched_by(&task).evaluate(&options), Err(Error::Cancelled));
    assert!(shop.evaluate(&options).is_ok());
}

/// Every rayon worker requests a fit that another worker, or a thread outside the pool, is still
/// computing.
#[test]
fn concurrent_fits_from_rayon_jobs_do_not_deadlock() {
    let (shop, options) = (load_boutique(), parse_options("--generator ease"));
    let recommend_list =
        |shop: &Shop| shop.recommender(&options).unwrap().recommend("C0042").unwrap();
    let barrier = Barrier::new(2);
    let (pool_lists, thread_result) = std::thread::scope(|scope| {
        let thread_result = scope.spawn(|| (barrier.wait(), recommend_list(&shop)).1);
        barrier.wait();
        let run_jobs = || {
            (0..12)
                .into_par_iter()
                .with_max_len(1)
                .map(|_| recommend_list(&shop))
                .collect::<Vec<_>>()
        };
        (run_in_thread_pool(3, run_jobs), thread_result.join().unwrap())
    });
    assert!(pool_lists.iter().all(|actual| *actual == thread_result));
}
