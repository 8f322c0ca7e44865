//! The lessons, run step by step at 80×24 and checked against CLI output.

use std::fs;

use crossterm::event::KeyCode;
use reclens::internals::tui::LaunchOptions;
use reclens::internals::tui::lessons::{LESSONS, find_lesson};

use super::support::{TuiDriver, format_cell, format_fixed_decimals, query_explanation};
use crate::support::{TestDirectory, capture_stdout, query_rows};

const TEXTBOOK_ARGUMENTS: &str = "sample:textbook --customer CID0001 --cut 2024-05-25";

fn open_lesson_with_data(name: &str, data: &str, customer: Option<&str>) -> TuiDriver {
    let (lesson, customer) = (Some(find_lesson(name).unwrap()), customer.map(String::from));
    TuiDriver::from_launch_options(
        LaunchOptions {
            data_paths: vec![data.into()],
            lesson,
            customer,
            ..LaunchOptions::default()
        },
        80,
        24,
    )
}

fn open_lesson(name: &str) -> TuiDriver {
    open_lesson_with_data(name, &format!("sample:{}", find_lesson(name).unwrap().sample), None)
}

/// Writes the textbook sample to a temporary directory and applies `rewrite` to the contents of
/// `file`.
fn create_modified_textbook(
    file: &str,
    rewrite: impl Fn(&str) -> String,
) -> (TestDirectory, String) {
    let directory = TestDirectory::new();
    let data = directory.path().join("shop");
    capture_stdout(&format!("sample textbook {}", data.display()));
    fs::write(data.join(file), rewrite(&fs::read_to_string(data.join(file)).unwrap())).unwrap();
    (directory, data.display().to_string())
}

fn query_posterior(data: &str, options: &str) -> String {
    format_fixed_decimals(
        &query_explanation(&format!("{data} --customer CID0001 --product 15 {options}"))["posterior"],
        3,
    )
}

/// Parses the last number on the screen line that starts with `prefix`.
fn parse_result(driver: &TuiDriver, prefix: &str) -> f64 {
    let screen = driver.read_screen();
    let line = screen.lines().find(|line| line.starts_with(prefix));
    let line = line.unwrap_or_else(|| panic!("no `{prefix}` in\n{screen}"));
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn assert_scores_displayed(driver: &mut TuiDriver, generator: &str) {
    for row in query_rows(&format!("recommend {TEXTBOOK_ARGUMENTS} --generator {generator} -n 5")) {
        let score = format_fixed_decimals(&row["score"], 3);
        let score = score.trim_end_matches('0').trim_end_matches('.');
        driver.assert_row_contains(&[
            &format_cell(&row["name"]),
            score,
            &format_cell(&row["rank"]),
        ]);
    }
}

#[test]
fn main_lesson_matches_cli_at_every_step() {
    let mut driver = open_lesson("cf-vs-cbbm");
    driver.assert_row_contains(&["CID0001", "14", "9", "9"]);
    driver
        .send_keys(" ")
        .assert_screen_contains("Wool wrap coat: 1/1 + 1/1 + 1/1 = 3")
        .send_keys("  ");
    for row in query_rows(&format!("neighbors {TEXTBOOK_ARGUMENTS} -k 4")) {
        driver.assert_row_contains(&[
            &format_cell(&row["neighbor"]),
            &format_fixed_decimals(&row["similarity"], 3),
        ]);
    }
    driver
        .send_keys(" ")
        .assert_row_contains(&["CID0001", "1", "?"])
        .assert_row_contains(&["CID0003", "1", "·", "1"]);
    driver.assert_screen_contains(
        "Recommended: Cotton T-shirt (16), Wool socks (18) and Cotton chinos (19).",
    );
    assert_scores_displayed(driver.send_keys(" "), "mfp");
    assert_scores_displayed(driver.send_keys(" "), "mfr");
    driver
        .send_keys(" ")
        .assert_screen_contains("P(buy | X) = P(buy) × P(X | buy) / P(X)")
        .assert_screen_contains("9 / (9 + 5) = 0.643");
    driver.assert_screen_contains(
        "did not buy 10 products. Only the 5 that were seen count as not bought.",
    );
    driver
        .send_keys(" ")
        .assert_screen_contains("Image Classic: 2 of the 9 bought, 3 of the 5 seen and not bought");
    driver.send_keys(" ").assert_screen_contains(&format!(
        "the posterior is {}",
        query_posterior("sample:textbook", "")
    ));
    assert_scores_displayed(driver.send_keys(" "), "cbbm");
    assert_scores_displayed(driver.send_keys(" "), "content");

    let query_top_product = |generator| {
        format_cell(
            &query_rows(&format!("recommend {TEXTBOOK_ARGUMENTS} --generator {generator}"))[0]["name"],
        )
    };
    driver.send_keys(" ").assert_row_contains(&[
        "1",
        &query_top_product("mfp"),
        &query_top_product("mfr"),
        &query_top_product("cbbm"),
        &query_top_product("content"),
    ]);
    driver.send_keys(" ").assert_screen_contains(
        "(supplied by the lesson): Wool pleated skirt and Wool tweed jacket",
    );

    // A dataset whose test set contains only the purchases that the lesson supplies.
    let (_directory, data) = create_modified_textbook("events.csv", |events| {
        let training_events =
            events.lines().filter(|line| line.starts_with("time") || *line < "2024-05-25");
        let test_events =
            ["2024-06-01 12:00:00,CID0001,15,purchase", "2024-06-01 12:00:00,CID0001,17,purchase"];
        training_events.chain(test_events).collect::<Vec<_>>().join("\n")
    });
    driver
        .send_keys(" ")
        .assert_screen_contains("F1 = 2PR / (P + R) = 2 × 2/3 × 2/2 / (2/3 + 2/2) = 0.800");
    for row in query_rows(&format!("evaluate {data} --generator mfp,mfr,cbbm")) {
        let [precision, recall, f1] =
            ["precision", "recall", "f1"].map(|name| format_fixed_decimals(&row[name], 3));
        driver.assert_row_contains(&[
            &format_cell(&row["generator"]).to_uppercase(),
            &precision,
            &recall,
            &f1,
        ]);
    }

    driver
        .send_keys(" ")
        .assert_screen_contains("customers of grocery")
        .assert_screen_contains("uses the grocery sample");
    let grocery_rows =
        query_rows("evaluate sample:grocery --generator mfp,mfr,cbbm,popular -k 3,15,50 -n 3");
    for (title, generator) in
        [("MFP", "mfp"), ("MFR", "mfr"), ("CBBM", "cbbm"), ("Best sellers", "popular")]
    {
        let generator_rows = grocery_rows.iter().filter(|row| row["generator"] == generator);
        driver.assert_row_contains(&[
            title,
            &generator_rows
                .map(|row| format_fixed_decimals(&row["f1"], 4))
                .collect::<Vec<_>>()
                .join(" "),
        ]);
    }
    driver.send_keys(" ").assert_screen_contains("That was the last step");
}

#[test]
fn displayed_sums_reproduce_neighbor_similarities() {
    for customer in ["CID0001", "CID0003"] {
        let (data, cutoff) = ("sample:textbook", "2024-05-25");
        let query_top_similarity = |similarity: &str| {
            let options = format!("--customer {customer} --cut {cutoff} --similarity {similarity}");
            query_rows(&format!("neighbors {data} {options}"))[0]["similarity"].as_f64().unwrap()
        };
        let mut driver = open_lesson_with_data("similarity", data, Some(customer));
        driver.send_keys(" ");
        let [a, b, c, r] = ["A =", "B =", "C =", "r ="].map(|prefix| parse_result(&driver, prefix));
        assert!((a / (b * c).sqrt() - query_top_similarity("behavior")).abs() < 1e-5);
        assert!((r - query_top_similarity("behavior")).abs() <= 5e-4);

        let screen =
            driver.send_keys("  ").assert_screen_contains("Similarity Purchases").read_screen();
        let fraction = screen.split("by either = ").nth(1).unwrap().split(' ').next().unwrap();
        let [intersection_size, union_size] =
            [0, 1].map(|index| fraction.split('/').nth(index).unwrap().parse::<f64>().unwrap());
        assert!((intersection_size / union_size - query_top_similarity("purchases")).abs() < 1e-8);
        driver.press_key(KeyCode::Left).assert_screen_contains("Similarity Behavior");
    }
}

#[test]
fn bayes_lesson_shows_published_and_default_posteriors() {
    let mut driver = open_lesson("bayes");
    driver
        .send_keys("  ")
        .assert_screen_contains("9/14 × 2/9 × 4/9 × 6/9 × 6/9 = 0.028219")
        .assert_screen_contains("= 0.006857");
    let default_posterior = query_posterior("sample:textbook", "--negatives catalog --smoothing 1");
    driver
        .send_keys(" ")
        .assert_screen_contains(&format!("give 0.805, and the defaults {default_posterior}."));

    let (_directory, data) = create_modified_textbook("events.csv", |events| {
        events
            .replace("CID0001,9,purchase", "CID0001,9,click")
            .replace("CID0001,11,purchase", "CID0001,11,click")
    });
    driver
        .send_keys(" ")
        .assert_screen_contains("had not bought the 2 products with Image Classic")
        .assert_screen_contains("the posterior is 0.");
    driver.send_keys("a").assert_screen_contains(&format!(
        "the posterior is {}",
        query_posterior(&data, "--smoothing 0.1")
    ));
    driver.send_keys("0 ").assert_row_contains(&[
        "1",
        "0/7 → 1/10",
        &query_posterior(&data, "--smoothing 1"),
    ]);
}

#[test]
fn removing_purchase_changes_posterior_until_reset() {
    let (_directory, data) = create_modified_textbook("events.csv", |events| {
        events.replace("CID0001,9,purchase", "CID0001,9,click")
    });
    let mut driver = open_lesson("bayes");
    driver.send_keys("  pberet\n").assert_screen_contains("Changed: no purchase of Wool beret");
    driver
        .assert_screen_contains(&format!("the posterior is {}", query_posterior(&data, "")))
        .assert_screen_contains("Before: The prior was 0.643, and the posterior is 0.805.");
    driver
        .send_keys("+fcotton\n0")
        .assert_screen_omits("Changed")
        .assert_screen_contains("Neighbors 3")
        .assert_screen_contains("the posterior is 0.805");
}

#[test]
fn editing_feature_of_product_group_preserves_other_features() {
    let mut driver = open_lesson_with_data("bayes", "sample:grocery", None);
    driver
        .send_keys("  wbananas\n")
        .assert_screen_contains("of BANANAS")
        .assert_screen_contains("brand National");
    let read_department_row = |driver: &TuiDriver| {
        let screen = driver.read_screen();
        let line = screen.lines().find(|line| line.contains("department PRODUCE")).unwrap();
        line.split_whitespace().take(9).collect::<Vec<_>>().join(" ")
    };
    let initial_row = read_department_row(&driver);
    driver
        .send_keys("fprivate\n")
        .assert_screen_contains("Changed: BANANAS has brand Private")
        .assert_screen_omits("brand National");
    assert_eq!(read_department_row(&driver), initial_row);
}

#[test]
fn hidden_result_is_revealed_on_next_key() {
    let mut driver = open_lesson("bayes");
    driver
        .send_keys("  H")
        .assert_screen_contains("9/14 × 2/9 × 4/9 × 6/9 × 6/9 = ?")
        .assert_screen_omits("0.805")
        .assert_screen_omits("0.028");
    driver.send_keys(" ").assert_screen_contains("3/6  Multiply").assert_screen_contains("0.805");
    driver.send_keys(" ").assert_screen_contains("4/6").assert_screen_omits("0.805");
}

#[test]
fn highlights_rows_in_selected_count() {
    let mut driver = open_lesson("bayes");
    let count_marked_cells = |driver: &TuiDriver, value: &str| {
        let screen = driver.read_screen();
        let cells = screen.lines().flat_map(|line| line.split(" *").skip(1));
        cells.inspect(|cell| assert!(cell.contains(value), "{screen}")).count()
    };
    assert_eq!(count_marked_cells(driver.send_keys(" "), "Classic"), 2 + 3);
    assert_eq!(count_marked_cells(driver.press_key(KeyCode::Down), "Medium"), 4 + 2);
}

#[test]
fn aggregate_lesson_metrics_match_evaluate() {
    let mut driver = open_lesson("clustering");
    driver.send_keys("   ").assert_screen_contains("boutique (synthetic)");
    for row in &query_rows("evaluate sample:boutique --clusters 0,2,8,32")[1..] {
        driver.assert_row_contains(&[
            &format_cell(&row["clusters"]),
            &format_fixed_decimals(&row["f1"], 4),
        ]);
    }

    driver.send_keys("Lkeywords\n ");
    let (squared_distance, similarity) =
        (parse_result(&driver, "Σ(x−y)²"), parse_result(&driver, "similarity ="));
    assert!((1.0 / (1.0 + squared_distance.sqrt()) - similarity).abs() < 1e-3);
    driver.send_keys("  ");
    for row in query_rows("evaluate sample:boutique --similarity purchases,keywords -n 3,5,7") {
        driver.assert_row_contains(&[
            &format_cell(&row["similarity"]),
            &format_fixed_decimals(&row["f1"], 4),
        ]);
    }

    let mut driver = open_lesson("later-data");
    driver.send_keys("  ");
    for (name, split_strategy) in [("a random fifth", "holdout"), ("later purchases", "auto")] {
        let row =
            &query_rows(&format!("evaluate sample:grocery --generator mfp --cut {split_strategy}"))
                [0];
        let precision = format!("{:.0}%", row["precision"].as_f64().unwrap() * 100.0);
        driver.assert_row_contains(&[name, &format_cell(&row["customers"]), &precision]);
    }
}

#[test]
fn teaching_guide_answers_match_lessons_and_cli() {
    let (_directory, cotton_data) = create_modified_textbook("products.csv", |products| {
        products.replace("skirt,Classic,Medium,Trend,Wool", "skirt,Classic,Medium,Trend,Cotton")
    });
    let query_score = |options: &str| {
        format_fixed_decimals(
            &query_explanation(&format!("{TEXTBOOK_ARGUMENTS} {options}"))["score"],
            0,
        )
    };
    let jaccard = format_fixed_decimals(
        &query_rows(&format!("neighbors {TEXTBOOK_ARGUMENTS} --similarity purchases"))[0]["similarity"],
        3,
    );
    let exercises = [
        (
            "cf-vs-cbbm",
            "      ",
            "Wool tweed jacket: 2 + 3 + 2 = ",
            query_score("--generator mfr --product 17"),
        ),
        (
            "cf-vs-cbbm",
            "     +Hg ",
            "Wool pleated skirt: 1 + 0 + 0 + 1 = ",
            query_score("--generator mfp --product 15 -k 4"),
        ),
        ("similarity", "   ", "CID0001 and CID0002 is ", jaccard),
        (
            "bayes",
            "  aaa",
            "the posterior is ",
            query_posterior("sample:textbook", "--smoothing 1"),
        ),
        ("bayes", "  fcotton\n", "the posterior is ", query_posterior(&cotton_data, "")),
    ];
    let guide = include_str!("../../docs/teaching.md");
    for (number, (name, keys, prefix, answer)) in (1..).zip(exercises) {
        open_lesson(name).send_keys(keys).assert_screen_contains(&format!("{prefix}{answer}"));
        let row = guide.lines().rfind(|line| line.starts_with(&format!("| {number} |"))).unwrap();
        assert!(row.contains(name) && row.contains(&format!("**{answer}**")), "{answer}: {row}");
    }
}

#[test]
fn every_step_fits_80_by_24_without_truncation() {
    for lesson in LESSONS.iter() {
        let mut driver = open_lesson(&lesson.name);
        for step in &lesson.steps {
            let last_word = step.text.rsplit([' ', '}']).next().unwrap();
            driver
                .assert_screen_contains(&step.title)
                .assert_screen_contains(last_word)
                .assert_screen_omits("{");
            if lesson.sample == "textbook" {
                driver.assert_screen_omits("more row");
            }
            let step_text = step.text.replace("F1", "").replace("Doc2Vec", "");
            assert!(
                !step_text.contains(|c: char| c.is_ascii_digit()),
                "step text contains a hard-coded number: {}",
                step.text
            );
            driver.send_keys(" ");
        }
    }
}

#[test]
fn steps_render_for_minimal_data_new_visitor_and_any_size() {
    let directory = TestDirectory::new();
    let events_path = directory.path().join("events.csv");
    fs::write(&events_path, "customer,product\na,x\nb,y\nc,z\nc,w\nd,v\n").unwrap();
    for (data, keys) in [
        (events_path.to_str().unwrap(), ""),
        ("sample:textbook", "n\x1b6"),
        ("sample:grocery", "t"),
    ] {
        let mut driver = open_lesson_with_data("bayes", data, None);
        driver.send_keys(keys);
        for lesson in LESSONS.iter() {
            driver.send_keys(&format!("L{}\n", lesson.name));
            for step in &lesson.steps {
                for (width, height) in [(30, 10), (47, 13), (200, 50), (80, 24)] {
                    driver
                        .resize_terminal(width, height)
                        .wait_until_idle()
                        .assert_screen_omits("internal error in reclens");
                }
                driver.assert_screen_contains(&step.title).send_keys("G ");
            }
        }
    }
}

#[test]
fn pearson_sums_are_derived_before_use() {
    let mut driver = open_lesson("cf-vs-cbbm");
    driver.send_keys(" ");
    let [x, xx] = ["Σx =", "Σx² ="].map(|prefix| parse_result(&driver, prefix));
    driver
        .send_keys(" ")
        .assert_screen_contains("y is CID0002")
        .assert_screen_contains("2/4 + 1/1 + 1/1 = 2.5");
    let [y, yy, xy] = ["Σy =", "Σy² =", "Σxy ="].map(|prefix| parse_result(&driver, prefix));
    driver
        .send_keys(" ")
        .assert_screen_contains("Not listed: 2 of the 6 compared, with no similarity above zero");
    for (product_sum, a, b) in [(xy, x, y), (xx, x, x), (yy, y, y)] {
        driver.assert_screen_contains(&format!("19 × {product_sum} − {a} × {b} ="));
    }
}

#[test]
fn neighbor_interest_equals_sum_of_displayed_fractions() {
    let screen = open_lesson("cf-vs-cbbm").send_keys("      j").read_screen();
    let lines: Vec<_> = screen.lines().filter_map(|line| line.split_once("+ buy = ")).collect();
    assert_eq!(lines.len(), 3, "{screen}");
    let parse_number = |text: &str| text.parse::<f64>().unwrap();
    for (_, line) in lines {
        let (terms, result) = line.split_once(" = ").unwrap();
        let fractions = terms.split(" + ").map(|term| term.split_once('/').unwrap());
        let sum: f64 = fractions
            .map(|(numerator, denominator)| parse_number(numerator) / parse_number(denominator))
            .sum();
        assert_eq!(sum, parse_number(result), "{line}");
    }
}

#[test]
fn ranking_is_sorted_only_after_reveal() {
    let is_before = |driver: &TuiDriver, [a, b]: [&str; 2]| {
        let screen = driver.read_screen();
        screen.find(a).unwrap() < screen.find(b).unwrap()
    };
    let mut driver = open_lesson("cf-vs-cbbm");
    assert!(is_before(driver.send_keys("     H"), ["pleated skirt", "T-shirt"]));
    driver.send_keys(" ");
    for pair in [["T-shirt", "socks"], ["socks", "chinos"], ["chinos", "pleated skirt"]] {
        assert!(is_before(&driver, pair), "{}", driver.read_screen());
    }
}

#[test]
fn bayes_lesson_counts_name_tokens_and_shows_smoothing() {
    let (_directory, data) = create_modified_textbook("products.csv", |products| {
        let names = products.lines().map(|line| line.split(',').take(2).collect::<Vec<_>>());
        names.map(|cells| cells.join(",") + "\n").collect()
    });
    fs::remove_file(format!("{data}/reclens.toml")).unwrap();
    let mut driver = open_lesson_with_data("bayes", &data, Some("CID0001"));
    driver.send_keys(" wtweed\n").assert_screen_contains("Wool wrap coat");
    driver.assert_screen_contains(
        "Smoothing adds 1 above, and below 1 × 19 names / 11 with the word = 1.727",
    );
}

#[test]
fn lesson_shows_key_hints_and_visitor_label_with_article() {
    open_lesson("later-data").assert_screen_contains("Space next");
    open_lesson("cf-vs-cbbm")
        .send_keys("n\x1b6")
        .assert_screen_contains("the new visitor")
        .assert_screen_contains("The new visitor bought");
}

#[test]
fn counts_each_customer_product_pair_once_per_split() {
    // Each of 200 customers purchases x on days 1 to 8, and on day 9 purchases x twice and y twice.
    let orders = (1..=8).map(|day| (day, "x")).chain([(9, "x"), (9, "x"), (9, "y"), (9, "y")]);
    let rows = orders.flat_map(|(day, product)| {
        (0..200).map(move |c| format!("2024-01-0{day},c{c},{product}\n"))
    });
    let directory = TestDirectory::new();
    let path = directory.path().join("events.csv");
    fs::write(&path, format!("time,customer,product\n{}", rows.collect::<String>())).unwrap();
    let mut driver = open_lesson_with_data("later-data", path.to_str().unwrap(), None);
    for row in ["before the cut", "later, again", "later, first time"] {
        driver.assert_row_contains(&[row, "200"]);
    }
}

/// Each documented command that ends in `# LESSON, step N` must print the values displayed in that
/// step.
#[test]
fn documented_commands_reproduce_lesson_values() {
    let pages = [include_str!("../../docs/teaching.md"), include_str!("../../docs/results.md")];
    let commands = pages.iter().flat_map(|page| page.lines()).filter_map(|line| {
        let (command, step) = line.strip_prefix("    reclens ")?.split_once(" # ")?;
        Some((command.trim(), step.split_once(", step ")?))
    });
    let mut checked_count = 0;
    for (command, (name, step)) in commands {
        let mut driver = open_lesson(name);
        driver
            .send_keys_without_waiting(&" ".repeat(step.parse::<usize>().unwrap() - 1))
            .wait_until_idle();
        let cli_rows = match command.strip_prefix("explain ") {
            Some(arguments) => vec![query_explanation(arguments)],
            None => query_rows(command),
        };
        for row in cli_rows {
            let columns = [("f1", 4), ("posterior", 3), ("score", 3), ("similarity", 3)];
            let (column, decimals) = columns.iter().find(|(c, _)| row[c].is_number()).unwrap();
            let expected = format_fixed_decimals(&row[column], *decimals);
            driver.assert_screen_contains(&format!(
                " {}",
                expected.trim_end_matches('0').trim_end_matches('.')
            ));
            checked_count += 1;
        }
    }
    assert!(checked_count > 80, "{checked_count}");
}

#[test]
fn lessons_on_user_item_matrix_match_reference_values() {
    let directory = TestDirectory::new();
    let path = directory.path().join("matrix.csv");
    let guide = include_str!("../../docs/teaching.md").lines().map(str::trim);
    let matrix: Vec<_> = guide.skip_while(|line| !line.starts_with(",bread")).take(6).collect();
    fs::write(&path, matrix.join("\n")).unwrap();
    let path = path.to_str().unwrap();

    // Ann and Bob have 2 purchases in common, and 3 in their union.
    let mut driver = open_lesson_with_data("similarity", path, Some("Ann"));
    driver.send_keys("   ").assert_screen_contains("2/3 = 0.667");
    // Milk has 3 buyers: 2 of the 3 bread buyers, and 2 of the 3 jam buyers.
    driver
        .send_keys("Litem-based\n")
        .assert_row_contains(&["product", "bread", "jam", "eggs", "milk", "tea"]);
    driver.assert_row_contains(&["Ann", "1", "1", "?", "?"]);
    driver.send_keys("  ").assert_screen_contains("milk: 0.667 + 0.667 = 1.333");
    driver
        .send_keys(&format!("Lcf-vs-cbbm\n{}", " ".repeat(14)))
        .assert_screen_contains("Hidden at random")
        .assert_screen_contains("F1 = ");
    driver
        .send_keys("Lcold-start\n")
        .assert_screen_contains("1 − 13 / (5 customers × 5 products) = 48.0%");
    driver
        .send_keys("Lbayes\n  ")
        .assert_screen_contains("has no product features")
        .assert_screen_contains("the posterior is 0.805");
}

#[test]
fn main_lesson_supports_ratings_with_genres() {
    let directory = TestDirectory::new();
    let pairs = (1..=30).flat_map(|user| (1..=12).map(move |movie| (user, movie)));
    let ratings = pairs.filter(|(user, movie)| (user + movie) % 5 != 0).map(|(user, movie)| {
        let (stars, day) = (if user % 2 == movie % 2 { 5 } else { 2 }, (user + 5 * movie) % 13);
        format!("{user},{movie},{stars}.0,{}\n", 964_982_703 + 86_400 * day)
    });
    let movies = (1..=12).map(|movie| {
        format!(
            "{movie},Film {movie} (1995),{}\n",
            ["Comedy|Romance", "Action|Thriller"][movie % 2]
        )
    });
    let tables = [
        (
            "ratings.csv",
            format!("userId,movieId,rating,timestamp\n{}", ratings.collect::<String>()),
        ),
        ("movies.csv", format!("movieId,title,genres\n{}", movies.collect::<String>())),
    ];
    tables.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let mut driver =
        open_lesson_with_data("cf-vs-cbbm", directory.path().to_str().unwrap(), Some("1"));
    driver
        .send_keys("    ")
        .assert_screen_contains("Recommended: Film")
        .assert_screen_contains("customer 1");
    driver
        .send_keys("     ")
        .assert_screen_contains("genres Action")
        .assert_screen_omits("textbook");
}

#[test]
fn keyword_study_formula_reproduces_engine_score() {
    let screen = open_lesson("keyword-study").send_keys(" ").read_screen();
    let line = screen.lines().find_map(|line| line.split_once("/ Σ s = ")).unwrap().1;
    let numbers = line.split(['/', '+', '=']).map(|number| number.trim().parse().unwrap());
    let [purchase_count, catalog_size, weighted_sum, similarity_sum, score] =
        numbers.collect::<Vec<f64>>()[..]
    else {
        panic!("{line}")
    };
    assert!(
        (purchase_count / catalog_size + weighted_sum / similarity_sum - score).abs() < 2e-3,
        "{line}"
    );
}

#[test]
fn cold_start_lesson_matches_evaluate() {
    let mut driver = open_lesson("cold-start");
    driver.send_keys(" ").assert_row_contains(&["0", "0", "(best seller)"]).send_keys(" ");
    let groups = query_rows("evaluate sample:boutique --generator content --by history");
    let f1_scores: Vec<_> =
        groups.iter().map(|group| format_fixed_decimals(&group["f1"], 4)).collect();
    driver.assert_row_contains(&["Content alone", &f1_scores.join(" ")]);
    driver.send_keys(" ").assert_row_contains(&["CF by purchases", "0"]);
}
