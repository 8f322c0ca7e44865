//! Table layouts that load without options: well-known exports and datasets, user-item matrices and
//! ratings.

use itertools::Itertools;
use reclens::internals::config::ColumnRole;
use reclens::internals::data::is_identifier_column;
use reclens::internals::io::load_report::ColumnUsage;

use super::support::*;
use crate::support::TestDirectory;

#[test]
fn loads_native_event_search_and_product_tables() {
    let loaded = TestDirectory::new()
        .with_file("events.csv", "time,customer,product,step\n2024-03-01,c1,p1,click\n")
        .with_file(
            "searches.csv",
            "time,customer,query\n2024-02-29,c2,wool coat\n2024-02-29,c1,cap\n",
        )
        .with_file("products.csv", "product,name,fabric\np1,Coat,wool\np2,Cap,\n")
        .load_data("", &[])
        .unwrap();
    assert_eq!(format_events(&loaded), ["c1 p1 click 2024-03-01 00:00:00"]);
    assert_eq!(
        format_searches(&loaded),
        ["c1 cap 2024-02-29 00:00:00", "c2 wool coat 2024-02-29 00:00:00"]
    );
    assert_eq!(format_products(&loaded), ["p1 [Coat] [wool]", "p2 [Cap] []"]);
    assert_eq!(loaded.dataset.product_table.attributes.name_column, Some(0));
    assert!(loaded.report.format_summary().is_empty());
}

#[test]
fn loads_online_retail() {
    let loaded = load_events(
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n\
         1,10A,TIN BOX ,6,12/1/2010 8:26,2.50,501.0,France\n\
         C2,10A,TIN BOX,-1,12/13/2010 9:00,2.50,501.0,France\n\
         3,11,JUG,-2,12/13/2010 9:00,4,,France\n",
    );
    assert_eq!(format_events(&loaded), ["501 10A purchase 2010-12-01 08:26:00 [TIN BOX] [2.50]"]);
    assert_eq!(format_skipped_counts(&loaded), "1 no customer, 1 return");
    assert_eq!(loaded.report.files[0].columns[7].usage, ColumnUsage::CustomerDetail);
}

#[test]
fn loads_complete_journey() {
    let loaded = load_events(
        "household_id,store_id,basket_id,product_id,quantity,sales_value,week,transaction_timestamp\n\
         9,3,311,77,1,0.5,1,2017-01-01 11:53:26\n9,3,311,78,0,0,1,2017-01-01 11:53:26\n",
    );
    assert_eq!(format_events(&loaded), ["9 77 purchase 2017-01-01 11:53:26"]);
    assert!(
        loaded.report.get_role_headers().contains(&(ColumnRole::Order, "basket_id".to_owned()))
    );
}

#[test]
fn loads_rees46() {
    let format_row = |step| {
        format!("2019-10-01 00:00:04 UTC,{step},44,2100000000000000001,a.b,acme,35.70,5,s\n")
    };
    let loaded = load_events(
        "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session\n".to_owned()
            + &["view", "cart", "remove_from_cart", "purchase"].map(format_row).concat(),
    );
    let format_event = |step| {
        format!("5 44 {step} 2019-10-01 00:00:04 [2100000000000000001] [a.b] [acme] [35.70]")
    };
    assert_eq!(format_events(&loaded), ["click", "basket", "purchase"].map(format_event));
    assert_summary_contains(&loaded, "1 other event (remove_from_cart 1)");
    let listings = &loaded.dataset.listings;
    let is_code_column = |column: usize| {
        is_identifier_column(
            &listings.columns[column],
            listings.iter_rows().map(|row| listings.get_cell(row, column)),
        )
    };
    assert!(is_code_column(0) && !is_code_column(3));
}

#[test]
fn loads_retailrocket() {
    let loaded = load_events(
        "timestamp,visitorid,event,itemid,transactionid\n1433221332117,2,view,3,\n\
         1433221333000,2,addtocart,3,\n1433221334000,2,transaction,3,40\n",
    );
    let steps = [
        "click 2015-06-02 05:02:12.117",
        "basket 2015-06-02 05:02:13",
        "purchase 2015-06-02 05:02:14",
    ];
    assert_eq!(format_events(&loaded), steps.map(|step| format!("2 3 {step}")));
}

#[test]
fn loads_diginetica() {
    let loaded = load_events(
        "sessionId;userId;timeframe;eventdate;ordernumber;itemId\n1;8;171;2016-05-06;16;25\n2;NA;64;2016-05-06;17;26\n",
    );
    assert_eq!(format_events(&loaded), ["8 25 purchase 2016-05-06 00:00:00"]);
    assert_eq!(format_skipped_counts(&loaded), "1 no customer");
}

#[test]
fn loads_ga4() {
    let loaded = load_events(
        "event_date,event_timestamp,user_id,user_pseudo_id,event_name,item_id,item_name,item_brand,item_category,search_term\n\
         20240301,1709251200000001,,10.20,view_item,9,Cap,Acme,(not set),\n\
         20240301,1709251201000000,,10.20,view_search_results,(not set),,,,red cap\n\
         20240301,1709251202000000,,10.20,page_view,,,,,\n\
         20240301,1709251203000000,,10.20,own_banner_shown,,,,,\n",
    );
    assert_eq!(
        format_events(&loaded),
        ["10.20 9 click 2024-03-01 00:00:00.000001 [Cap] [Acme] []"]
    );
    assert_eq!(format_searches(&loaded), ["10.20 red cap 2024-03-01 00:00:01"]);
    assert_summary_contains(&loaded, "2 no product (page_view 1)");
}

#[test]
fn loads_shopify_in_any_row_order() {
    let header = "Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Billing Name,Cancelled at,Id\n";
    let mut rows = [
        "#1,a@example.com,paid,2024-03-02 10:00:00 +0100,2024-03-01 10:00:00 +0100,1,Cap,9.00,CAP,A,,71\n",
        "#1,,,,,2,Gift wrap,1.00,,,,\n",
        "#2,b@example.com,refunded,,2024-03-03 10:00:00 +0100,1,Cap,9.00,CAP,B,,72\n",
        "#2,b@example.com,,,2024-03-03 10:00:00 +0100,1,Mug,5.00,MUG,,,\n",
        "#3,c@example.com,paid,,2024-03-04 10:00:00 +0100,1,Cap,9.00,CAP,C,2024-03-05 10:00:00 +0100,73\n",
        "#4,,paid,,2024-03-04 10:00:00 +0100,1,Cap,9.00,CAP,,,74\n",
    ];
    for _ in 0..2 {
        let loaded = load_events(header.to_owned() + &rows.concat());
        let expected = [
            "a@example.com CAP purchase 2024-03-01 09:00:00 [Cap] [9.00]",
            "a@example.com Gift wrap purchase 2024-03-01 09:00:00 [Gift wrap] [1.00]",
        ];
        assert_eq!(format_events(&loaded), expected);
        assert_summary_contains(&loaded, "1 no customer, 2 return (refunded 2), 1 cancelled");
        rows.reverse();
    }
}

#[test]
fn loads_woocommerce() {
    let loaded = load_events(
        "Order Number,Order Status,Order Date,Customer User ID,Email (Billing),Item #,SKU,Item Name,Quantity (- Refund)\n\
         1,Completed,2024-03-01 10:00,7,a@example.com,1,CAP,Cap,1\n\
         2,Processing,2024-03-01 10:00,0,b@example.com,1,MUG,Mug,1\n\
         3,Completed,2024-03-01 10:00,0,c@example.com,1,MUG,Mug,1\n\
         4,wc-cancelled,2024-03-01 10:00,7,a@example.com,1,MUG,Mug,1\n\
         5,Completed,2024-03-01 10:00,0,,1,MUG,Mug,1\n",
    );
    assert_eq!(list_customers(&loaded), ["7", "b@example.com", "c@example.com"]);
    assert_eq!(format_events(&loaded)[0], "7 CAP purchase 2024-03-01 10:00:00 [Cap]");
    assert_eq!(format_skipped_counts(&loaded), "1 no customer, 1 cancelled");
}

#[test]
fn loads_h_and_m() {
    let loaded = TestDirectory::new()
        .with_file("events.csv", "t_dat,customer_id,article_id,price,sales_channel_id\n2018-09-20,00e5,0100000001,0.05,2\n")
        .with_file("products.csv", "article_id,product_code,prod_name,colour_group_code\n0100000001,0100000,Top,09\n")
        .load_data("", &[])
        .unwrap();
    assert_eq!(format_events(&loaded), ["00e5 0100000001 purchase 2018-09-20 00:00:00 [0.05]"]);
    assert_eq!(format_products(&loaded), ["0100000001 [Top] [0100000] [09]"]);
}

#[test]
fn loads_movielens() {
    let loaded = TestDirectory::new()
        .with_file(
            "ratings.csv",
            "userId,movieId,rating,timestamp\n1,2,4.5,964982703\n1,3,0.5,964982703\n",
        )
        .with_file("movies.csv", "movieId,title,genres\n2,\"Film, The (1995)\",Action|Comedy\n")
        .load_data("ratings.csv", &[("products", "movies.csv")])
        .unwrap();
    assert_eq!(format_events(&loaded), ["1 2 purchase 2000-07-30 18:45:03"]);
    assert_eq!(format_products(&loaded), ["2 [Film, The (1995)] [Action|Comedy]"]);
    assert_summary_contains(&loaded, "a rating above 2.75 counts as a purchase");
}

#[test]
fn loads_recbole() {
    let loaded = load_events(
        "user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t2\t3\t881250949.0\n",
    );
    assert_eq!(format_events(&loaded), ["1 2 purchase 1997-12-04 15:55:49"]);
}

#[test]
fn joins_olist_tables_in_either_direction_and_transitively() {
    let directory = TestDirectory::new()
        .with_file("items.csv", "order_id,order_item_id,product_id,shipping_limit_date,price\no1,1,p1,2018-02-01,5\no2,1,p1,2018-02-01,5\no9,1,p1,2018-02-01,5\n")
        .with_file("orders.csv", "order_id,customer_id,order_status,order_purchase_timestamp\no1,k1,delivered,2018-01-01\no2,k2,canceled,2018-01-02\n")
        .with_file("people.csv", "customer_id,customer_unique_id,customer_city\nk1,u1,x\nk2,u1,x\n");
    for (data, join, customer) in [
        ("items.csv", "orders.csv", "k1"),
        ("orders.csv", "items.csv", "k1"),
        ("items.csv", "orders.csv people.csv", "u1"),
    ] {
        let loaded = directory.load_data(data, &[("join", join)]).unwrap();
        assert_eq!(
            format_events(&loaded),
            [format!("{customer} p1 purchase 2018-01-01 00:00:00 [5]")]
        );
        assert_eq!(format_skipped_counts(&loaded), "1 no customer, 1 cancelled");
    }
    assert_error_contains(directory.load_data("items.csv", &[]), &["--join FILE"]);
}

#[test]
fn loads_instacart_without_timestamps() {
    let directory = TestDirectory::new()
        .with_file("items.csv", "order_id,product_id,add_to_cart_order,reordered\n2,33,1,1\n")
        .with_file(
            "orders.csv",
            "order_id,user_id,eval_set,order_number,order_dow\n2,7,prior,1,5\n",
        )
        .with_file("twice.csv", "order_id,user_id\n2,7\n2,8\n");
    let loaded = directory.load_data("items.csv", &[("join", "orders.csv")]).unwrap();
    assert_eq!(format_events(&loaded), ["7 33 purchase"]);
    assert!(!loaded.dataset.events.values()[0].time.is_known());
    assert_error_contains(
        directory.load_data("items.csv", &[("join", "twice.csv")]),
        &["column `user_id`: `2` in the key column", "has conflicting values"],
    );
}

#[test]
fn headerless_file_accepts_column_numbers() {
    let file = "u1,p1,order,2024-03-01\nu2,p2,view,2024-03-02\n";
    assert_eq!(expect_question(load_events_with_options(file, &[])).choices[0].value, "customer=1");
    let columns = [("column", "customer=1"), ("column", "product=2"), ("column", "time=4")];
    let expected = ["u1 p1 purchase 2024-03-01 00:00:00", "u2 p2 click 2024-03-02 00:00:00"];
    assert_eq!(format_events(&load_events_with_options(file, &columns).unwrap()), expected);
    let file_with_header = format!("wer,was,wie,wann\n{file}");
    assert_eq!(
        format_events(&load_events_with_options(file_with_header, &columns).unwrap()),
        expected
    );
}

#[test]
fn loads_searches_from_event_table_without_step_column() {
    let loaded = load_events("time,customer,product,query\n2024-03-01,c,,null\n2024-03-02,c,p,\n");
    assert_eq!(format_searches(&loaded), ["c null 2024-03-01 00:00:00"]);
    assert_eq!(format_events(&loaded), ["c p purchase 2024-03-02 00:00:00"]);
}

#[test]
fn loads_unrecognized_column_when_option_references_it() {
    let file = "customer,product,Shelf,Country\nc,p,top,France\n";
    assert_eq!(format_events(&load_events(file)), ["c p purchase"]);
    assert_eq!(
        format_events(&load_events_with_options(file, &[("grain", "shelf")]).unwrap()),
        ["c p purchase [top]"]
    );
}

const MATRIX_PURCHASES: [&str; 4] =
    ["Ann jam purchase", "Ann tea purchase", "Bob milk purchase", "Bob tea purchase"];

#[test]
fn matrix_yields_purchase_for_each_check_mark_or_high_rating() {
    for file in [
        ",jam,milk,tea\nAnn,x,,✓\nBob,,X,yes\n",
        "Name;jam;milk;tea\nAnn;TRUE;FALSE;TRUE\nBob;0;1;1\n",
        "user,jam,milk,tea\nAnn,5,2,4\nBob,?,4,5\n",
        "user,Age,jam,milk,tea,Total\nAnn,31,1,0,1,2\nBob,45,0,1,1,2\nTotal,,1,1,2,4\n",
        "user,jam,milk,tea\nAnn,5,2,4.0E+00\nBob,,4,5\nTotal,5,6,9\n",
        "user,jam,milk,tea\nAnn,14,0,30\nBob,0,12,2\n",
        "product,Ann,Bob\njam,1,0\nmilk,0,1\ntea,1,1\n",
    ] {
        assert_eq!(format_events(&load_events(file)), MATRIX_PURCHASES, "{file}");
    }
    let rows: &[&[&str]] = &[
        &["Week 3"],
        &["", "jam", "milk", "tea"],
        &["Ann", "5", "1", "4"],
        &["Bob", "", "4", "4"],
    ];
    let loaded = load_events(build_workbook(&[("Class", rows)]).save_to_buffer().unwrap());
    assert_eq!(
        (format_events(&loaded), format_skipped_counts(&loaded)),
        (MATRIX_PURCHASES.map(String::from).to_vec(), "1 low rating".into())
    );
    assert_eq!(
        format_events(&load_events(",Time,Date,Up\nAnn,5,,1\nBob,2,1,4\n")),
        ["Ann Time purchase", "Bob Up purchase"]
    );
    assert_eq!(
        format_events(&load_events("Who,P1,P2\nAnn,1,0\nBob,0,1\n")),
        ["Ann P1 purchase", "Bob P2 purchase"]
    );
    assert_eq!(
        format_events(&load_events("Name,a,b,c,d\nAnn,5,,1,\nAnn,,4,,\n")),
        ["Ann a purchase", "Ann b purchase"]
    );
    assert_eq!(
        format_events(&load_events(",10,11\n1,1,0\n2,0,1\n")),
        ["1 10 purchase", "2 11 purchase"]
    );
}

#[test]
fn matrix_of_counts_or_ratings_is_ambiguous() {
    for file in [
        "user,jam,milk,tea\nAnn,1,,2\nBob,,1,3\nCy,2,1,\n",
        "user,jam,milk,tea\nAnn,1,,2\nBob,,1,5\nCy,2,1,\n",
    ] {
        let ambiguity = expect_question(load_events_with_options(file, &[]));
        let purchase_counts = ambiguity.choices.iter().map(|choice| {
            format_events(
                &load_events_with_options(file, &[(choice.option, &choice.value)]).unwrap(),
            )
            .len()
        });
        assert_eq!(purchase_counts.collect_vec(), [6, 1], "{file}");
    }
}

#[test]
fn long_table_with_unknown_headers_is_not_matrix() {
    for file in [
        "wer,was,wie,wo\n1,5,2,1\n1,6,1,2\n2,5,1,1\n",
        "customer,age,income,debt\n1,31,900,20\n2,45,700,80\n",
    ] {
        assert!(
            expect_question(load_events_with_options(file, &[]))
                .problem
                .contains("no column is recognized")
        );
    }
}

#[test]
fn rating_threshold_is_scale_midpoint_or_min_rating() {
    let list_positive_ratings = |ratings: &[&str], options: &[(&str, &str)]| {
        let file = generate_table("user,item,rating", ratings.len(), |row| {
            format!("{0}!,p,{0}", ratings[row])
        });
        list_customers(&load_events_with_options(file, options).unwrap())
            .iter()
            .map(|id| id.trim_end_matches('!'))
            .join(" ")
    };
    assert_eq!(list_positive_ratings(&["3", "4", "5"], &[]), "4 5");
    assert_eq!(list_positive_ratings(&["0.5", "2.5", "3", "5"], &[]), "3 5");
    assert_eq!(list_positive_ratings(&["0", "5", "6", "9"], &[]), "6 9");
    assert_eq!(
        [
            list_positive_ratings(&["-1", "1"], &[]),
            list_positive_ratings(&["0", "1"], &[]),
            list_positive_ratings(&["1"], &[])
        ],
        ["1"; 3]
    );
    assert_eq!(list_positive_ratings(&["-1", "3", "9"], &[]), "-1 9");
    assert_eq!(list_positive_ratings(&["1", "2", "3"], &[]), "3");
    assert_eq!(list_positive_ratings(&["1", "2", "5"], &[("min-rating", "2")]), "2 5");
}

#[test]
fn per_product_average_rating_does_not_filter_events() {
    let file = generate_table("customer,product,rating", 8, |n| {
        format!("c{n},p{},{}", n % 2, ["2.3", "4.6"][n % 2])
    });
    assert_eq!(format_events(&load_events(file)).len(), 8);
}

#[test]
fn loads_unmodified_movielens_and_recbole_directories() {
    for [(events_name, events_contents), (products_name, products_contents)] in [
        [
            (
                "ratings.dat",
                "1::10::5::978300760\n2::11::4::978300761\n2::12::5::978300762\n2::10::1::978300763\n",
            ),
            ("movies.dat", "10::A (1995)::Drama\n11::B, The (1995)::Action|Comedy\n12::C::Drama\n"),
        ],
        [
            ("ratings.csv", "userId,movieId,rating\n1,10,5\n2,11,4\n2,12,5\n"),
            (
                "movies.csv",
                "movieId,title,genres\n10,A,Drama\n11,B,Action|Comedy\n12,C,(no genres listed)\n",
            ),
        ],
        [
            ("ml.inter", "user_id:token\titem_id:token\n1\t10\n2\t11\n2\t12\n"),
            (
                "ml.item",
                "item_id:token\tmovie_title:token_seq\tgenres:token_seq\n10\tA b\tDrama\n11\tB c\tAction Comedy\n",
            ),
        ],
    ] {
        let directory = TestDirectory::new()
            .with_file(events_name, events_contents)
            .with_file(products_name, products_contents);
        let rows = directory
            .run("recommend . --customer 1 --generator popular --only genres=Comedy --format json")
            .parse_rows();
        assert_eq!(rows.iter().map(|row| &row["product"]).collect_vec(), ["11"], "{events_name}");
        assert!(
            rows[0]["name"]
                .as_str()
                .is_some_and(|name| name.starts_with('B') && !name.contains('|'))
        );
    }
}

#[test]
fn review_table_infers_rating_and_product_columns() {
    assert_eq!(
        format_events(&load_events("user_id,recipe_id,Score\na,7,5\nb,7,1\n")),
        ["a 7 purchase"]
    );
    assert_eq!(
        format_events(&load_events("user_id,product,qty,Score\na,7,1,5\nb,7,1,1\n")).len(),
        2
    );
}
