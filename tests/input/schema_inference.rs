//! Inference of column roles and customer attributes from headers and column values.

use reclens::internals::config::Options;
use reclens::internals::io::loader::{load_dataset, locate_tables};
use reclens::internals::util::{Result, Task};

use super::support::{format_products, *};
use crate::support::TestDirectory;

#[test]
fn matches_header_tokens_in_any_order_and_spelling() {
    for (customer, product) in [
        ("CustNo", "Item Purchased"),
        ("ID_CLIENT", "id_article"),
        ("Número de cliente", "Código del producto"),
        ("order.customer_id", "properties.sku"),
        ("shopperKey", "PRODUCTREF"),
    ] {
        let loaded = load_events(format!("note,{product},{customer}\nn,p,c\n"));
        assert_eq!(format_events(&loaded), ["c p purchase"], "{customer}");
    }
}

#[test]
fn infers_role_from_all_rows() {
    let format_row = |row| match row < 300 {
        true => format!("c{},,old{}", row % 9, row % 5),
        false => format!("c{},{},old{}", row % 9, row % 7, row % 5),
    };
    assert_eq!(
        find_role_header(
            &load_events(generate_table("customer,product_id,sku", 300, format_row)),
            "product"
        ),
        "sku"
    );
    assert_eq!(
        find_role_header(
            &load_events(generate_table("customer,product_id,sku", 900, format_row)),
            "product"
        ),
        "product_id"
    );
    let late_duplicates_table =
        generate_table("customer,item_id,sku", 600, |row| format!("c,{},s{}", row % 300, row % 4));
    assert_eq!(find_role_header(&load_events(late_duplicates_table), "product"), "item_id");
    let line_number_table =
        generate_table("customer,item_id,sku", 6, |row| format!("c,{row},s{}", row % 4));
    assert_eq!(find_role_header(&load_events(line_number_table), "product"), "sku");
    let per_order_line_table = generate_table("order_id,customer,item_id,sku", 12, |n| {
        format!("{},c,{},s{}", n / 3, n % 3 + 1, n % 5)
    });
    assert_eq!(find_role_header(&load_events(per_order_line_table), "product"), "sku");
}

#[test]
fn files_with_identical_headers_share_roles() {
    let directory = TestDirectory::new()
        .with_file("a.csv", "customer,item_id,sku\na,1,s1\nb,2,s1\n")
        .with_file("b.csv", "customer,item_id,sku\nc,3,s1\n");
    assert_eq!(directory.load_data("a.csv b.csv", &[]).unwrap().dataset.products.len(), 1);
}

fn format_date(day_index: usize) -> String {
    format!("2024-{:02}-{:02}", 1 + day_index / 28 % 12, 1 + day_index % 28)
}

#[test]
fn selects_date_column_determined_by_order() {
    let format_row = |row: usize| {
        let (order, customer) = (row / 2, row / 2 % 5);
        format!(
            "{order},c{customer},p{},{},{},{}",
            row % 7,
            format_date(customer),
            format_date(row + 3),
            format_date(order)
        )
    };
    let loaded =
        load_events(generate_table("order_id,customer,product,first,second,third", 60, format_row));
    assert_eq!(find_role_header(&loaded, "time"), "third");
    let format_row =
        |n: usize| format!("c{},p{},{},{}", n % 5, n % 7, format_date(n % 5), format_date(n));
    assert_eq!(
        find_role_header(
            &load_events(generate_table("customer,product,created_at,wann", 60, format_row)),
            "time"
        ),
        "wann"
    );
}

#[test]
fn tied_or_per_customer_date_columns_are_ambiguous() {
    let two_date_table = generate_table("customer,product,a,b", 60, |n| {
        format!("c{},p{},{},{}", n % 5, n % 7, format_date(n), format_date(n + 1))
    });
    assert!(
        expect_question(load_events_with_options(&two_date_table, &[]))
            .problem
            .contains("`a` and `b`")
    );
    assert_eq!(
        find_role_header(&load_events(two_date_table.replace(",a,b", ",a,shipped")), "time"),
        "a"
    );
    let customer_date_table = generate_table("customer,product,a", 60, |n| {
        format!("c{},p{},{}", n % 5, n % 7, format_date(n % 5))
    });
    let ambiguity = expect_question(load_events_with_options(&customer_date_table, &[]));
    let load_with_choice = |choice_index: usize| {
        load_events_with_options(
            &customer_date_table,
            &[("column", &ambiguity.choices[choice_index].value)],
        )
        .unwrap()
    };
    assert_eq!(
        [0, 1].map(|choice_index| find_role_header(&load_with_choice(choice_index), "time")),
        ["a", ""]
    );
    assert_summary_contains(
        &load_events(customer_date_table.replace(",a\n", ",Birth date\n")),
        "--column 'time=Birth date'",
    );
}

#[test]
fn numeric_column_is_time_only_with_date_format_or_time_header() {
    let find_time_header = |header: &str, cell: &str| {
        find_role_header(&load_events(format!("customer,product,{header}\nc,p,{cell}\n")), "time")
    };
    assert_eq!(
        [find_time_header("tag", "20240301"), find_time_header("posted_ts", "1709287200")],
        ["tag", "posted_ts"]
    );
    assert_eq!(
        [
            find_time_header("phone", "1709287200"),
            find_time_header("store", "45364"),
            find_time_header("ref no", "20240301")
        ],
        [""; 3]
    );
}

#[test]
fn product_table_key_is_column_matching_event_products() {
    let load_catalog = |products: &str| {
        let directory =
            TestDirectory::new().with_file("events.csv", "customer,product\na,1\na,2\nb,3\n");
        format_products(&directory.with_file("products.csv", products).load_data("", &[]).unwrap())
    };
    assert_eq!(
        load_catalog("sku,legacy,color\nx,1,red\ny,2,tan\n"),
        ["1 [x] [red]", "2 [y] [tan]"]
    );
    assert_eq!(load_catalog("rank,sku\n1,2\n2,3\n3,9\n"), ["2 [1]", "3 [2]", "9 [3]"]);
}

#[test]
fn variation_inherits_missing_attributes_from_parent() {
    let catalog =
        "ID,SKU,Name,Categories,Parent\n5,coat,Coat,Coats,\n1,,Coat S,,id:5\n2,,Coat M,,coat\n";
    assert_eq!(
        format_products(&load_products(catalog))[..2],
        ["1 [Coat S] [] [Coats] [id:5]", "2 [Coat M] [] [Coats] [coat]"]
    );
}

#[test]
fn resolves_missing_product_id_by_name() {
    let loaded =
        load_events("customer,item_id,item_name\na,7,Cap\nb,,Cap\nc,7,Cap\nc,(not set),Mug\n");
    assert_eq!(
        format_events(&loaded)[1..],
        ["b 7 purchase [Cap]", "c 7 purchase [Cap]", "c Mug purchase [Mug]"]
    );
}

#[test]
fn skips_placeholder_customers_but_allows_zero_based_ids() {
    let load_customer_ids = |values: &[&str]| {
        let loaded = load_events(generate_table("customer,product", values.len(), |row| {
            format!("{},p", values[row])
        }));
        list_customers(&loaded).join(" ")
    };
    assert_eq!(load_customer_ids(&["Walk-in", "CASH SALE", "Laufkundschaft", "ann"]), "ann");
    assert_eq!(
        [load_customer_ids(&["0", "0", "1", "2"]), load_customer_ids(&["0", "0", "0", "1", "2"])],
        ["0 1 2", "1 2"]
    );
    assert_eq!(load_customer_ids(&["000000", "17850"]), "17850");
}

#[test]
fn warns_when_one_customer_has_large_fraction_of_events() {
    let generate_file = |dominant_row_count: usize| {
        generate_table("customer,product", 100, |n| {
            format!("{},p", if n < dominant_row_count { 999 } else { n % 25 + 1 })
        })
    };
    assert_summary_contains(&load_events(generate_file(40)), "`999` has 40% of the events");
    assert_summary_omits(&load_events(generate_file(6)), "`999`");
}

#[test]
fn merges_guest_with_unique_account_of_same_email_across_files() {
    let directory = TestDirectory::new()
        .with_file("a.csv", "customer,email,product\n,Z@x.org,a\n,shared@x.org,a\n")
        .with_file(
            "b.csv",
            "customer,email,product\n5.0,z@x.org,b\n6.0,shared@x.org,b\n7.0,shared@x.org,b\n",
        );
    assert_eq!(
        list_customers(&directory.load_data("a.csv b.csv", &[]).unwrap()),
        ["5", "6", "7", "shared@x.org"]
    );
}

#[test]
fn uses_customer_name_only_without_id_or_email() {
    assert_eq!(list_customers(&load_events("Customer Name,product\nAnn,p\n")), ["Ann"]);
    assert_eq!(
        list_customers(&load_events("Customer Name,email,product\nAnn,a@x.org,p\n")),
        ["a@x.org"]
    );
}

const STEP_OPTIONS: [(&str, &str); 2] = [("step", "0=click"), ("step", "1=purchase")];

#[test]
fn infers_step_column_from_mapped_values() {
    let loaded =
        load_events_with_options("customer,product,type\nc,p,0\nc,q,1\n", &STEP_OPTIONS).unwrap();
    assert_eq!(format_events(&loaded), ["c p click", "c q purchase"]);
    assert_summary_omits(&loaded, "no effect");
    let german_options = [("step", "klick=click"), ("step", "kauf=purchase")];
    let loaded =
        load_events_with_options("customer,product,was\nc,p,Klick\nc,q,Kauf\n", &german_options)
            .unwrap();
    assert_eq!(format_events(&loaded), ["c p click", "c q purchase"]);
}

#[test]
fn mapped_step_values_in_two_columns_or_none_are_ambiguous() {
    let ambiguity = expect_question(load_events_with_options(
        "customer,product,type,gift\nc,p,0,1\nc,q,1,1\n",
        &STEP_OPTIONS,
    ));
    assert!(ambiguity.problem.contains("`type` and `gift`"));
    let ambiguity =
        expect_question(load_events_with_options("customer,product,type\nc,p,a\n", &STEP_OPTIONS));
    assert!(ambiguity.problem.contains("--step names `0` and `1`"));
    assert_eq!(ambiguity.choices[0].value, "step=type");
}

#[test]
fn warns_on_unused_step_mapping() {
    let loaded = load_events_with_options("customer,product,step\nc,p,1\n", &STEP_OPTIONS).unwrap();
    assert_summary_contains(&loaded, "--step 0=click has no effect");
    assert_summary_omits(&loaded, "--step 1");
}

#[test]
fn unassigned_column_with_step_keyword_is_ambiguous() {
    let file = "customer,product,activity\nc,p,ponder\nc,q,ponder\nc,r,purchase\n";
    let ambiguity = expect_question(load_events_with_options(file, &[]));
    let load_with_choice = |choice_index: usize| {
        load_events_with_options(file, &[("column", &ambiguity.choices[choice_index].value)])
    };
    assert!(expect_question(load_with_choice(0)).problem.contains("unknown meaning: `ponder`"));
    assert_eq!(format_events(&load_with_choice(1).unwrap()).len(), 3);
    let finnish_question = expect_question(load_events_with_options(
        "customer,product,Aktion\nc,p,Klikkaus\nc,p,Osto\n",
        &[],
    ));
    assert!(finnish_question.problem.contains("`Klikkaus` and `Osto`"));
}

#[test]
fn order_export_values_are_not_step_candidates() {
    for (header, word) in [
        ("state", "ordered"),
        ("Shipping status", "purchased"),
        ("channel", "search"),
        ("offer", "sale"),
        ("category", "Baskets"),
    ] {
        let loaded = load_events(format!("customer,product,{header}\nc,p,{word}\nc,q,a\nc,r,b\n"));
        assert_summary_contains(&loaded, "every row counts as a purchase");
    }
}

#[test]
fn type_column_is_ambiguous_unless_product_customer_or_order_attribute() {
    for (click_value, purchase_value) in [("1", "4"), ("Katselu", "Osto")] {
        let file =
            format!("user,item,type\nc,p,{click_value}\nc,p,{purchase_value}\nd,p,{click_value}\n");
        assert!(
            expect_question(load_events_with_options(&file, &[]))
                .problem
                .contains("`type` may be the step")
        );
        assert_eq!(
            format_events(&load_events_with_options(&file, &[("column", "step=none")]).unwrap())
                .len(),
            3
        );
    }
    for file in [
        "user,item,type\nc,p,book\nc,q,film\nd,p,book\n",
        "user,item,type\nc,p,trade\nc,q,trade\nd,p,retail\n",
        "user,item,type,qty\nc,p,card,1\nc,p,cash,1\nd,p,card,1\n",
    ] {
        assert_summary_contains(&load_events(file), "every row counts as a purchase");
    }
}

#[test]
fn sorting_rows_by_step_does_not_affect_inference() {
    let load_sorted_table = |header: &str, leading_step: &str| {
        let leading_rows = format!("c,p,{leading_step}\n").repeat(300);
        load_events_with_options(
            format!("customer,product,{header}\n{leading_rows}c,q,purchase\nc,r,view\n"),
            &[],
        )
    };
    assert_eq!(
        format_events(&load_sorted_table("kind", "page_view").unwrap()),
        ["c q purchase", "c r click"]
    );
    assert_eq!(format_events(&load_sorted_table("status", "cart").unwrap())[301], "c r click");
    assert!(expect_question(load_sorted_table("kind", "ponder")).problem.contains("`ponder`"));
    let file = format!("customer,product,kind\n{}c,q,view\n", "c,p,gift\n".repeat(300));
    assert!(
        expect_question(load_events_with_options(&file, &[]))
            .problem
            .contains("`kind` may be the step")
    );
    assert_eq!(
        format_events(&load_events_with_options(&file, &[("column", "step=none")]).unwrap()).len(),
        301
    );
}

#[test]
fn known_non_step_events_identify_step_column() {
    let loaded = load_events("customer,product,kind\nc,p,scroll\nc,p,page_view\nc,q,view_item\n");
    assert_eq!(format_events(&loaded), ["c q click"]);
}

/// Loads `shop.csv`, joined with the optional table `join`, and formats `column` as `customer=value`
/// for each customer.
fn load_customer_column(
    directory: &TestDirectory,
    join: Option<&str>,
    column: &str,
) -> Result<Vec<String>> {
    let flags = join.map(|name| {
        Options::from_name_and_values("join", &[directory.resolve_path(name)]).unwrap()
    });
    let (mut source, _) =
        locate_tables(&[directory.resolve_path("shop.csv")], flags.unwrap_or_default())?;
    source.customer_columns.push(column.to_owned());
    let dataset = load_dataset(&source, &Task::default())?.dataset;
    let (column, customers) =
        (dataset.customer_columns.require_column(column)?, &dataset.customers);
    let format_line =
        |c| format!("{}={}", customers.get_text(c), column.get_value(c).unwrap_or_default());
    Ok(customers.iter_indexes().map(format_line).collect())
}

#[test]
fn customer_column_uses_mode_per_normalized_id() {
    let rows = "customer,product,Phone\n7.0,a,2\n7.0,b,3\n7.0,c,3\n7.0,d,\n7.0,e,\n7.0,f,\n8.0,a,NULL\n9.0,a,5\n9.0,b,4\n";
    let directory = TestDirectory::new().with_file("shop.csv", rows);
    assert_eq!(load_customer_column(&directory, None, "phone").unwrap(), ["7=3", "8=", "9=4"]);
    let message = load_customer_column(&directory, None, "fax").unwrap_err().to_string();
    assert!(message.contains("`fax`") && message.contains("`Phone`"), "{message}");
}

#[test]
fn finds_customer_column_in_either_joined_table() {
    let directory = TestDirectory::new()
        .with_file("shop.csv", "order_id,product,note\n1,a,gift\n2,a,rush\n")
        .with_file("orders.csv", "order_id,customer,city\n1,ann,Oslo\n2,bob,Lima\n");
    assert_eq!(
        load_customer_column(&directory, Some("orders.csv"), "city").unwrap(),
        ["ann=Oslo", "bob=Lima"]
    );
    assert_eq!(
        load_customer_column(&directory, Some("orders.csv"), "note").unwrap(),
        ["ann=gift", "bob=rush"]
    );
}

#[test]
fn joined_customer_table_provides_email() {
    let directory = TestDirectory::new()
        .with_file("shop.csv", "customer,product\nann,a\nbob,a\n")
        .with_file("people.csv", "customer,email\nbob,bob@example.com\nzed,zed@example.com\n");
    assert_eq!(
        load_customer_column(&directory, Some("people.csv"), "email").unwrap(),
        ["ann=", "bob=bob@example.com"]
    );
}

#[test]
fn detects_customer_attribute_columns_automatically() {
    let format_row = |row: usize| {
        let (customer, gift) = (row % 4, ["plain", "wrapped", "boxed"][row % 3]);
        format!(
            "c{customer},p{row},c{customer}@example.org,{},{gift},Peru",
            ["Gold", "Tin"][customer % 2]
        )
    };
    let dataset = load_events(generate_table(
        "customer,product,Email (Billing),Club,Packing,Country",
        24,
        format_row,
    ))
    .dataset;
    assert_eq!(dataset.customer_columns.get_headers(), ["Email (Billing)", "Club", "Country"]);
    assert_eq!(dataset.customer_columns.require_column("email").unwrap().header, "Email (Billing)");
    assert!(load_events("customer,product\nc,p\n").dataset.customer_columns.as_slice().is_empty());
}
