//! A deterministic simulation of a fashion shop, and its export as CSV tables and web logs.

mod catalog;
mod customer;
mod period;
mod rng;
mod web_logs;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use self::catalog::{SimulatedProduct, generate_catalog};
use self::customer::{CustomerProfile, SessionAction, SimulatedSession, simulate_sessions};
use self::rng::PortableRng;
use crate::data::{CustomerIndex, Step, TypedIndex};
use crate::util::time::Timestamp;

const CUSTOMER_COUNT: usize = 2000;
#[derive(Debug, Clone, PartialEq)]
pub struct SimulatedShop {
    seed: u64,
    products: Vec<SimulatedProduct>,
    customer_ids: Vec<String>,
    /// Sorted by start time.
    sessions: Vec<SimulatedSession>,
}

/// A row of the event table: time, customer, product and step.
pub type SimulatedEventRow<'a> = (Timestamp, &'a str, &'a str, Step);
/// A row of the search table: time, customer and query.
pub type SimulatedSearchRow<'a> = (Timestamp, &'a str, &'a str);

impl SimulatedShop {
    /// Runs the simulation. The same `seed` produces the same output on every platform.
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = PortableRng::new(seed);
        let products = generate_catalog(&mut rng);
        let mut sessions = Vec::new();
        for customer in (0..CUSTOMER_COUNT).map(CustomerIndex::from_usize) {
            let profile = CustomerProfile::new(&mut rng);
            sessions.extend(simulate_sessions(customer, &profile, &products, &mut rng));
        }
        sessions.sort_by_key(SimulatedSession::get_start_time);
        let customer_ids = (1..=CUSTOMER_COUNT).map(|number| format!("C{number:04}")).collect();
        Self { seed, products, customer_ids, sessions }
    }

    /// Returns the clicks, basket additions and purchases in chronological order.
    pub fn collect_events(&self) -> Vec<SimulatedEventRow<'_>> {
        let mut events = Vec::new();
        for (time, customer, action) in self.iter_actions() {
            let (products, step) = match action {
                SessionAction::Click(product) => (std::slice::from_ref(product), Step::Click),
                SessionAction::AddToBasket(product) => {
                    (std::slice::from_ref(product), Step::Basket)
                }
                SessionAction::Payment(basket) => (&basket[..], Step::Purchase),
                SessionAction::Search(_)
                | SessionAction::RemoveFromBasket(_)
                | SessionAction::FailedPayment => continue,
            };
            let ids = products.iter().map(|&product| self.products[product].id.as_str());
            events.extend(ids.map(|id| (time, customer, id, step)));
        }
        events.sort();
        events
    }

    /// Returns the searches in chronological order.
    pub fn collect_searches(&self) -> Vec<SimulatedSearchRow<'_>> {
        let searches = self.iter_actions().filter_map(|(time, customer, action)| match action {
            SessionAction::Search(query) => Some((time, customer, query.as_str())),
            _ => None,
        });
        itertools::sorted(searches).collect()
    }

    #[cfg(feature = "internals")]
    pub fn to_dataset(&self) -> crate::data::Dataset {
        use crate::data::{AttributeTableBuilder, DatasetBuilder};

        let columns = SimulatedProduct::COLUMNS.map(String::from).to_vec();
        let product_attributes = AttributeTableBuilder::new(columns, Some(0));
        let mut builder = DatasetBuilder { product_attributes, ..DatasetBuilder::default() };
        for product in &self.products {
            builder.add_product(&product.id, product.to_cells());
        }
        for (time, customer, product, step) in self.collect_events() {
            builder.add_event(time, customer, product, step);
        }
        for (time, customer, query) in self.collect_searches() {
            builder.add_search(time, customer, query);
        }
        builder.build()
    }

    fn iter_actions(&self) -> impl Iterator<Item = (Timestamp, &str, &SessionAction)> {
        self.sessions.iter().flat_map(|session| {
            let customer = self.customer_ids[session.customer].as_str();
            session.actions.iter().map(move |(time, action)| (*time, customer, action))
        })
    }
}

/// A file's path relative to the sample directory, and its contents.
pub type GeneratedFile = (String, Vec<u8>);

impl SimulatedShop {
    pub fn render_tables(&self) -> io::Result<Vec<GeneratedFile>> {
        let mut events = create_csv_writer(&["time", "customer", "product", "step"])?;
        for (time, customer, product, step) in self.collect_events() {
            events.write_record([&time.to_string(), customer, product, &step.to_string()])?;
        }
        let mut searches = create_csv_writer(&["time", "customer", "query"])?;
        for (time, customer, query) in self.collect_searches() {
            searches.write_record([&time.to_string(), customer, query])?;
        }
        let mut products =
            create_csv_writer(&[&["product"], &SimulatedProduct::COLUMNS[..]].concat())?;
        for product in &self.products {
            products.write_record([product.id.as_str()].into_iter().chain(product.to_cells()))?;
        }
        Ok(vec![
            ("events.csv.gz".into(), compress_gzip(&finish_csv_writer(events)?)?),
            ("products.csv".into(), finish_csv_writer(products)?),
            ("searches.csv".into(), finish_csv_writer(searches)?),
        ])
    }
}

fn create_csv_writer(header: &[&str]) -> io::Result<csv::Writer<Vec<u8>>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    Ok(writer)
}

fn finish_csv_writer(writer: csv::Writer<Vec<u8>>) -> io::Result<Vec<u8>> {
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

pub fn compress_gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes)?;
    encoder.finish()
}
