//! Errors for corrupt, truncated, oversized and ambiguous files.

use std::io::Write;

use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use itertools::Itertools;
use polars_parquet_format::thrift::protocol::{TCompactInputProtocol, TCompactOutputProtocol};
use polars_parquet_format::{FileMetaData, PageHeader, Type};
use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::support::*;
use crate::support::compress_gzip;

/// A Thrift list header that declares `i32::MAX` structs.
const OVERSIZED_LIST_HEADER: &[u8] = b"\xfc\xff\xff\xff\xff\x07";

fn encode_orders() -> Vec<u8> {
    let columns = [
        (
            "customer",
            build_string_column(&(0..40).map(|row| format!("c{}", row % 7)).collect_vec()),
        ),
        ("product", build_numeric_column(&(0..40).collect_vec())),
        ("genres", build_list_column(&(0..40).map(|row| vec!["a"; row % 3]).collect_vec())),
    ];
    encode_parquet_row_groups(&columns, 40)
}

fn find_footer_offset(file: &[u8]) -> usize {
    let end = file.len() - 8;
    end - u32::from_le_bytes(file[end..end + 4].try_into().unwrap()) as usize
}

/// Returns the output of `encode_orders` with `modify` applied to the first page header, which is
/// that of the `customer` dictionary page.
fn modify_first_page(modify: impl Fn(&mut PageHeader, &[u8])) -> Vec<u8> {
    let file = encode_orders();
    let (mut pages, footer) = file[4..].split_at(find_footer_offset(&file) - 4);
    let mut header =
        PageHeader::read_from_in_protocol(&mut TCompactInputProtocol::new(&mut pages, usize::MAX))
            .unwrap();
    let body = &pages[..header.compressed_page_size as usize];
    modify(&mut header, body);
    let mut modified = b"PAR1".to_vec();
    header.write_to_out_protocol(&mut TCompactOutputProtocol::new(&mut modified)).unwrap();
    modified.extend(pages);

    let size_delta = (modified.len() - find_footer_offset(&file)) as i64;
    modify_footer(modified, footer, |footer| {
        let chunks = footer.row_groups[0].columns.iter_mut().flat_map(|chunk| &mut chunk.meta_data);
        for (column_index, chunk) in chunks.enumerate() {
            if column_index == 0 {
                chunk.total_compressed_size += size_delta;
            } else {
                chunk.data_page_offset += size_delta;
                chunk.dictionary_page_offset.iter_mut().for_each(|offset| *offset += size_delta);
            }
        }
    })
}

fn modify_footer(mut pages: Vec<u8>, footer: &[u8], modify: impl Fn(&mut FileMetaData)) -> Vec<u8> {
    let mut footer =
        FileMetaData::read_from_in_protocol(&mut TCompactInputProtocol::new(footer, usize::MAX))
            .unwrap();
    modify(&mut footer);
    let length = footer.write_to_out_protocol(&mut TCompactOutputProtocol::new(&mut pages));
    [&pages[..], &(length.unwrap() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn rejects_truncated_files() {
    let text = format!("customer,product\n{}", "c,p\n".repeat(100));
    let valid_files = [
        compress_gzip(text),
        encode_single_purchase("c"),
        build_workbook(&[("a", &[&["customer", "product"], &["c", "p"]])])
            .save_to_buffer()
            .unwrap(),
    ];
    for bytes in valid_files {
        assert_eq!(list_customers(&load_events(&bytes)), ["c"]);
        for length in [bytes.len() / 2, bytes.len() - 3] {
            assert_error_contains(
                load_events_with_options(&bytes[..length], &[]),
                &["cannot read", "shop.csv", "again"],
            );
        }
    }
}

#[test]
fn rejects_oversized_parquet_page_before_reading() {
    let oversized_page = modify_first_page(|page, _| page.uncompressed_page_size = i32::MAX);
    let oversized_dictionary = modify_first_page(|page, _| {
        page.dictionary_page_header.as_mut().unwrap().num_values = i32::MAX;
    });
    for file in [oversized_page, oversized_dictionary] {
        assert_error_contains(
            load_events_with_options(file, &[]),
            &["shop.csv", "invalid page size"],
        );
    }
}

#[test]
fn rejects_oversized_footer_list_before_reading() {
    let mut file = encode_orders();
    // The schema list starts after the version field (2 bytes) and its field header (1 byte).
    let schema_offset = find_footer_offset(&file) + 3;
    file[schema_offset..][..OVERSIZED_LIST_HEADER.len()].copy_from_slice(OVERSIZED_LIST_HEADER);
    assert_error_contains(
        load_events_with_options(file, &[]),
        &["shop.csv", "invalid size in the footer"],
    );
}

#[test]
fn rejects_oversized_fixed_length_column() {
    let file = encode_orders();
    let (pages, footer) = file.split_at(find_footer_offset(&file));
    let file = modify_footer(pages.to_vec(), footer, |footer| {
        let customer = &mut footer.schema[1];
        (customer.converted_type, customer.logical_type) = (None, None);
        (customer.type_, customer.type_length) = (Some(Type::FIXED_LEN_BYTE_ARRAY), Some(i32::MAX));
    });
    assert_error_contains(
        load_events_with_options(file, &[]),
        &["shop.csv", "`customer` is nested, corrupt or"],
    );
}

#[test]
fn validates_parquet_page_checksum() {
    let encode_with_crc_mask = |mask: u32| {
        modify_first_page(|page, body| {
            let mut crc = Crc::new();
            crc.update(body);
            page.crc = Some((crc.sum() ^ mask) as i32);
        })
    };
    assert_eq!(
        format_events(&load_events(encode_with_crc_mask(0))),
        format_events(&load_events(encode_orders()))
    );
    assert_error_contains(
        load_events_with_options(encode_with_crc_mask(1), &[]),
        &["page checksum mismatch"],
    );
}

#[test]
fn corrupt_parquet_loads_all_rows_or_error_names_file() {
    let (original, mut rng) = (encode_orders(), Xoshiro256PlusPlus::seed_from_u64(1));
    for offset in 4..original.len() - OVERSIZED_LIST_HEADER.len() {
        let noise: [u8; 2] = rng.r#gen();
        let replacement =
            [&noise[..], &OVERSIZED_LIST_HEADER[1..], OVERSIZED_LIST_HEADER][offset % 3];
        let mut file = original.clone();
        file[offset..][..replacement.len()].copy_from_slice(replacement);
        match load_events_with_options(file, &[]) {
            Ok(loaded) => assert_eq!(loaded.report.count_rows(), 40, "offset {offset}"),
            Err(error) => {
                assert!(error.to_string().contains("shop.csv"), "offset {offset}: {error}")
            }
        }
    }
}

#[test]
fn validates_workbook_checksums() {
    let mut xlsx = build_workbook(&[("a", &[&["customer", "product"], &["c", "p"]])]);
    let mut file = xlsx.save_to_buffer().unwrap();
    // In the ZIP central directory, an entry's CRC-32 is 30 bytes before its file name.
    let name_offset = memchr::memmem::rfind(&file, b"xl/sharedStrings.xml").unwrap();
    file[name_offset - 30] ^= 1;
    assert_error_contains(load_events_with_options(file, &[]), &["shop.csv", "corrupt"]);
}

#[test]
fn reports_gzip_checksum_mismatch_as_corruption() {
    let text = format!("customer,product\n{}", "c,p\n".repeat(500_000));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    let mut file = encoder.finish().unwrap();
    let header_offset = memchr::memmem::find(&file, b"customer").unwrap();
    file[header_offset] = b'x';
    assert_error_contains(load_events_with_options(file, &[]), &["shop.csv", "corrupt"]);
}

#[test]
fn rejects_files_without_events() {
    assert_error_contains(load_events_with_options("", &[]), &["shop.csv: it is empty"]);
    assert_error_contains(load_events_with_options("\n \n", &[]), &["shop.csv: it is empty"]);
    assert_error_contains(load_events_with_options("customer,product\n", &[]), &["only a header"]);
    assert_error_contains(
        load_events_with_options("customer,product\n,p\n", &[]),
        &["no events are left", "1 no customer"],
    );
    assert_error_contains(load_events_with_options([0_u8, 1, 0, 0, 7, 0], &[]), &["not a table"]);
}

#[test]
fn two_columns_matching_one_role_are_ambiguous() {
    let file = "user_id,Customer ID,product\na,b,p\n";
    let ambiguity = expect_question(load_events_with_options(file, &[]));
    assert!(ambiguity.problem.contains("`user_id` and `Customer ID`"));
    assert!(ambiguity.remedy.contains("--column 'customer=Customer ID'"));
    assert_eq!(
        list_customers(
            &load_events_with_options(file, &[("column", &ambiguity.choices[1].value)]).unwrap()
        ),
        ["b"]
    );
}

#[test]
fn duplicate_headers_are_selected_by_column_number() {
    let file = "customer,customer,product\na,b,p\n";
    let ambiguity = expect_question(load_events_with_options(file, &[]));
    assert_eq!(
        list_customers(
            &load_events_with_options(file, &[("column", &ambiguity.choices[1].value)]).unwrap()
        ),
        ["b"]
    );
}

#[test]
fn missing_column_error_lists_candidates_with_examples() {
    let ambiguity = expect_question(load_events_with_options(
        "time,wer,product\n2024-03-01,k1,p\n2024-03-01,k2,p\n",
        &[],
    ));
    let labels: Vec<_> = ambiguity.choices.iter().map(|choice| &choice.label).collect();
    assert_eq!(labels, ["wer: k1, k2"]);
}

#[test]
fn column_option_requires_existing_header_or_none() {
    let file = "day,customer,product\nMonday,c,p\n";
    assert_error_contains(
        load_events_with_options(file, &[("column", "customer=custmer")]),
        &["no column `custmer`"],
    );
    assert_error_contains(
        load_events_with_options(file, &[]),
        &["line 2: the row has an unreadable time", "--date-format"],
    );
    assert_eq!(
        format_events(&load_events_with_options(file, &[("column", "time=none")]).unwrap()),
        ["c p purchase"]
    );
}

#[test]
fn rejects_one_row_per_order_with_conversion_hint() {
    for file in [
        "order_id,customer,line_items\n1,c,\"Cap x 2, Mug x 1\"\n",
        "order_id,customer,line_item_1,line_item_2\n1,c,Cap,Mug\n",
        "{\"user_id\": 1, \"items\": [{\"item_id\": 2}]}\n",
    ] {
        assert_error_contains(load_events_with_options(file, &[]), &["a row per item"]);
    }
    assert_error_contains(
        load_events_with_options("[{\"customer\": 1, \"product\": 2}]", &[]),
        &["jq -c"],
    );
}

#[test]
fn rejects_product_lists_but_accepts_names_with_commas() {
    let format_orders = |cells: [&str; 4]| {
        let rows = (1..).zip(cells).map(|(order, cell)| format!("{order},c,\"{cell}\"\n"));
        format!("order_id,customer,product\n{}", rows.collect::<String>())
    };
    let multi_product_file = format_orders(["x, y, z", "x, y", "y, z", "w"]);
    assert_error_contains(
        load_events_with_options(&multi_product_file, &[]),
        &["`x, y, z` is a list", "a row per item"],
    );
    assert_eq!(
        format_events(
            &load_events_with_options(&multi_product_file, &[("column", "product=product")])
                .unwrap()
        )
        .len(),
        4
    );
    let single_product_rows: String = (5..305).map(|order| format!("{order},c,w\n")).collect();
    let small_orders_first =
        multi_product_file.replacen('\n', &format!("\n{single_product_rows}"), 1);
    assert_error_contains(
        load_events_with_options(small_orders_first, &[]),
        &["`x, y, z` is a list"],
    );
    for names in [
        ["Shirt, red, L", "Shirt, blue, L", "Cap, red", "Cap"],
        ["Salt, coarse", "Mill, Salt", "Film, The", "Oil, olive"],
        ["1,100", "100,200", "200,100", "100"],
    ] {
        assert_eq!(format_events(&load_events(format_orders(names))).len(), 4);
    }
}

#[test]
fn size_limit_errors_state_limit() {
    assert_error_contains(
        load_events_with_options("x".repeat(7 << 20), &[]),
        &["line 1", "limit of 4 MB"],
    );
    assert_error_contains(
        load_events_with_options("x,".repeat(6000), &[]),
        &["limit of 5,000 columns"],
    );
    let long_id = format!("customer,product\n{},p\n", "x".repeat(2001));
    assert_error_contains(
        load_events_with_options(long_id, &[]),
        &["line 2, column ", "the customer id exceeds the limit of 2,000 bytes"],
    );
    let long_cell = format!("customer,product,name\nc,p,\"{}\"\n", "text\n".repeat(1_200_000));
    assert_error_contains(
        load_events_with_options(long_cell, &[]),
        &["line 2: the quoted cell exceeds the limit of 4 MB"],
    );
}
