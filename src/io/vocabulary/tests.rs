use super::*;

/// Returns the words that occur in more than one of `word_sets`.
fn find_shared_words<'a>(word_sets: impl IntoIterator<Item = &'a WordSet>) -> Vec<&'a String> {
    word_sets.into_iter().flat_map(|words| &words.0).duplicates().collect()
}

#[test]
fn no_word_has_two_meanings() {
    let shared_words = [
        find_shared_words(VOCABULARY.statuses.values()),
        find_shared_words(VOCABULARY.steps.values()),
        find_shared_words(VOCABULARY.words.values()),
        find_shared_words([&VOCABULARY.true_values, &VOCABULARY.false_values]),
        find_shared_words([&VOCABULARY.event_dates, &VOCABULARY.later_dates]),
        find_shared_words([&VOCABULARY.event_dates, &VOCABULARY.other_dates]),
    ];
    assert_eq!(shared_words.concat(), [""; 0]);
    for (english_header, translations) in iter_word_lists("headers") {
        for header in translations {
            assert_eq!(find_header_role(header), find_header_role(english_header), "{header}");
        }
    }
}

#[test]
fn no_word_is_empty() {
    for table in ["lists", "calendar", "statuses", "words", "headers", "steps"] {
        for (key, mut words) in iter_word_lists(table) {
            assert!(words.all(|word| !normalize_name(word).is_empty()), "[{table}] {key}");
        }
    }
}

#[test]
fn composed_headers_have_their_roles() {
    use ColumnRole::*;
    let cases = [
        (
            Customer,
            "顾客编号, 會員帳號, 顧客コード, 회원ID, Mã khách hàng, MUSTERI NO, ID Pelanggan",
        ),
        (Customer, "Код клиента, รหัสลูกค้า, رقم العميل, N° client, Kundnummer, CUSTOMERCD"),
        (Product, "商品编码, 제품코드, Ma san pham, kode_barang, product_cd, Order Lines/Product"),
        (Name, "ÜRÜN ADI, urun_adi, Tên sản phẩm, 产品名称, 商品の名称, Order Lines/Product/Name"),
        (Time, "Thời gian đặt hàng, Sipariş Tarihi, 注文日, Date d'achat, sales_ymd, Data zakupu"),
        (Time, "order_line/order_id/date_order, 订单日期（北京时间）"),
        (Order, "MÃ ĐƠN HÀNG, Ma don hang, No. Pesanan, № заказа, order_line/order_id/name"),
        (Status, "Trạng Thái Đơn Hàng, Sipariş Statüsü, สถานะการสั่งซื้อ, Status zamówienia"),
        (Quantity, "Order Lines/Quantity, 商品件数, order_line/product_uom_qty"),
    ];
    for (role, headers) in cases {
        for header in headers.split(", ") {
            assert_eq!(find_header_role(header), Some(role), "{header}");
        }
    }
    for header in ["campaign.name", "n_products", "店铺名称", "Mã vận đơn", "Kargo Kodu", "artist"]
    {
        assert_eq!(find_header_role(header), None, "{header}");
    }
}

#[test]
fn fallback_headers_ignore_unknown_prefixes() {
    use ColumnRole::*;
    let cases = [
        (Some(Customer), "Order Customer Id, reviews.username, review_profilename, session_id"),
        (Some(Product), "artistID, beer_beerid, catalog_item_code"),
        (None, "sales_person_id, created_by_user_id, n_products, is_member, related_item_id"),
    ];
    for (expected, headers) in cases {
        for header in headers.split(", ") {
            assert_eq!(match_fallback_header(header).map(|m| m.role), expected, "{header}");
        }
    }
}

#[test]
fn estado_is_a_status_only_with_status_values() {
    assert!(is_status_homonym("Estado", ["SP", "Bahia"].into_iter()));
    assert!(!is_status_homonym("Estado", ["En reparto", "Cancelada"].into_iter()));
}

#[test]
fn feature_headers_may_name_the_product() {
    for header in ["PRODUCT_SUBCLASS", "Categoria do produto", "商品品牌", "Book-Author"] {
        assert!(is_feature_header(header), "{header}");
    }
    assert!(!is_feature_header("Customer Category"));
}

#[test]
fn statuses_match_within_longer_values() {
    use OrderStatus::*;
    let cases = [
        ("Da huy", Some(Cancelled)),
        ("Đã hủy bởi người mua", Some(Cancelled)),
        ("买家已取消订单", Some(Cancelled)),
        ("İPTAL EDİLDİ", Some(Cancelled)),
        ("Trả hàng/Hoàn tiền", Some(Returned)),
        ("Belum Bayar", Some(Unpaid)),
        ("未取消", None),
        ("반품취소", None),
        ("İade reddedildi", None),
        ("一部キャンセル", None),
    ];
    for (value, expected) in cases {
        assert_eq!(parse_order_status(value), expected, "{value}");
    }
}

#[test]
fn yes_no_words_include_negated_statuses() {
    let cases = [
        (Some(true), "Yes, Evet, 是, はい, Có, да"),
        (
            Some(false),
            "Nee, HAYIR, 否, Không, Not cancelled, nicht storniert, 未取消, キャンセルなし",
        ),
        (None, "Maybe, Cancelled, Not sure, 12"),
    ];
    for (expected, values) in cases {
        for value in values.split(", ") {
            assert_eq!(parse_yes_no(value), expected, "{value}");
        }
    }
}
