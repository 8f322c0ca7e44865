//! Record types: events, searches, order lines and reversed purchases.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::num::NonZeroU64;

use super::ids::{ListingIndex, ProductIndex, QueryIndex, TypedIndex};
use crate::util::currency::Currency;
use crate::util::time::Timestamp;

/// The shopping step of an event, which is its interaction type.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, serde::Serialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// The customer viewed the product.
    Click,
    /// The customer added the product to the basket.
    Basket,
    /// The customer bought the product.
    Purchase,
}

impl Step {
    /// All steps, in funnel order.
    pub const ALL: [Self; 3] = [Self::Click, Self::Basket, Self::Purchase];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub product: ProductIndex,
    pub time: Timestamp,
    /// The step in the two low bits and the listing index in the rest, which keeps `Event` at 16
    /// bytes.
    step_and_listing: u32,
}

impl Event {
    pub fn new(time: Timestamp, product: ProductIndex, step: Step, listing: ListingIndex) -> Self {
        Self { product, time, step_and_listing: (listing.as_usize() as u32) << 2 | step as u32 }
    }

    #[inline]
    pub fn get_step(&self) -> Step {
        match self.step_and_listing & 3 {
            0 => Step::Click,
            1 => Step::Basket,
            _ => Step::Purchase,
        }
    }

    /// Returns the event with its indexes translated through `product_mapping` and
    /// `listing_mapping`.
    #[inline]
    pub(crate) fn remap_indexes(
        self,
        product_mapping: &[ProductIndex],
        listing_mapping: &[ListingIndex],
    ) -> Self {
        let listing = listing_mapping[self.get_listing().as_usize()];
        Self::new(self.time, product_mapping[self.product.as_usize()], self.get_step(), listing)
    }

    /// Returns the row of `Dataset::listings` that holds this event's product name and features.
    pub fn get_listing(&self) -> ListingIndex {
        ListingIndex::from_usize((self.step_and_listing >> 2) as usize)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct SearchEvent {
    pub time: Timestamp,
    pub query: QueryIndex,
}

/// The hash of an order id, unique only within one customer: receipt numbers, for example, may
/// restart at 1 every day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderId(NonZeroU64);

impl OrderId {
    #[inline]
    pub fn from_text(id: &str) -> Self {
        Self(NonZeroU64::MIN | foldhash::quality::FixedState::default().hash_one(id))
    }

    #[inline]
    pub fn get_hash(self) -> u64 {
        self.0.get()
    }
}

/// A purchase event with its optional order id, quantity and amount.
#[derive(Debug, Clone, Copy)]
pub struct OrderLine {
    pub event: Event,
    pub order: Option<OrderId>,
    pub currency: Option<Currency>,
    /// NaN if unknown, as is `amount`, which keeps `OrderLine` at 40 bytes.
    quantity: f32,
    amount: f64,
}

impl OrderLine {
    pub fn new(
        event: Event,
        order: Option<OrderId>,
        quantity: Option<f32>,
        amount: Option<f64>,
    ) -> Self {
        let (quantity, amount) = (quantity.unwrap_or(f32::NAN), amount.unwrap_or(f64::NAN));
        Self { event, order, currency: None, quantity, amount }
    }

    pub fn with_currency(self, currency: Option<Currency>) -> Self {
        Self { currency, ..self }
    }

    pub fn get_quantity(&self) -> Option<f32> {
        Some(self.quantity).filter(|quantity| !quantity.is_nan())
    }

    pub fn compute_unit_price(&self) -> Option<f64> {
        let price = self.amount / f64::from(self.get_quantity().unwrap_or(1.0));
        price.is_finite().then_some(price)
    }

    /// Returns the total price of the line, if known.
    pub fn get_amount(&self) -> Option<f64> {
        Some(self.amount).filter(|amount| !amount.is_nan())
    }

    /// Returns whether the line has an order id, a quantity or an amount.
    pub fn has_details(&self) -> bool {
        self.order.is_some() || self.get_quantity().is_some() || self.get_amount().is_some()
    }

    /// Orders by `event`, then by all other fields, so that sorting does not depend on the input row
    /// order.
    #[inline]
    pub fn compare_all_fields(&self, other: &Self) -> Ordering {
        let get_details = |line: &Self| {
            (line.order, line.quantity.to_bits(), line.amount.to_bits(), line.currency)
        };
        self.event.cmp(&other.event).then_with(|| get_details(self).cmp(&get_details(other)))
    }
}

/// A purchase that has an order id but no customer. It shows only what is bought together.
#[derive(Debug, Clone, Copy)]
pub struct GuestLine {
    pub event: Event,
    pub order: OrderId,
}

/// A purchase that was returned or cancelled at `reversed_at`.
#[derive(Debug, Clone, Copy)]
pub struct ReversedPurchase {
    pub line: OrderLine,
    pub reversed_at: Timestamp,
}

/// A record that contains an [`Event`], so that filtering and sorting can be generic over the record
/// types.
pub(super) trait EventRecord: Copy + Send + Sync {
    fn event_mut(&mut self) -> &mut Event;
    fn compare_all_fields(&self, other: &Self) -> Ordering;
}

impl EventRecord for Event {
    fn event_mut(&mut self) -> &mut Event {
        self
    }

    #[inline]
    fn compare_all_fields(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }
}

impl EventRecord for OrderLine {
    fn event_mut(&mut self) -> &mut Event {
        &mut self.event
    }

    fn compare_all_fields(&self, other: &Self) -> Ordering {
        OrderLine::compare_all_fields(self, other)
    }
}

impl EventRecord for ReversedPurchase {
    fn event_mut(&mut self) -> &mut Event {
        &mut self.line.event
    }

    fn compare_all_fields(&self, other: &Self) -> Ordering {
        self.line.compare_all_fields(&other.line).then(self.reversed_at.cmp(&other.reversed_at))
    }
}
