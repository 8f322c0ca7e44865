//! Reads the quantities and money of order lines, with one number format per column.
//!
//! A scan starts with the formats of the sample and collects evidence from every row. It is repeated
//! only if the whole column contradicts the sample, so most files are read once.

use hashbrown::HashMap;

use crate::config::ColumnRole;
use crate::io::schema::plan::ReadPlan;
use crate::io::schema::role_cells::RoleCells;
use crate::io::vocabulary::{has_group_word, normalize_name};
use crate::util::currency::Currency;
use crate::util::numbers::{DecimalMark, ParsedNumber};

/// The columns that may hold numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NumericColumn {
    Quantity,
    Price,
    Amount,
    Cancelled,
    Returned,
}

impl NumericColumn {
    const ALL: [Self; 5] =
        [Self::Quantity, Self::Price, Self::Amount, Self::Cancelled, Self::Returned];

    fn to_role(self) -> ColumnRole {
        match self {
            Self::Quantity => ColumnRole::Quantity,
            Self::Price => ColumnRole::Price,
            Self::Amount => ColumnRole::Amount,
            Self::Cancelled => ColumnRole::Cancelled,
            Self::Returned => ColumnRole::Returned,
        }
    }
}

/// One value for each [`NumericColumn`].
type PerColumn<T> = [T; NumericColumn::ALL.len()];

/// What the numbers of a cancellation or return column measure.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReversalUnit {
    Flag,
    Time,
    Quantity,
    Money,
}

#[derive(Debug, Clone, Copy, Default)]
struct ColumnEvidence {
    mark_vote_sum: i64,
    has_ambiguous_number: bool,
    has_currency: bool,
    has_cents: bool,
    /// Whether a number other than 0 and ±1 occurs, which a flag would not have.
    has_non_flag_number: bool,
    /// Whether a number exceeds the quantity of its line, which a returned quantity would not.
    exceeds_quantity: bool,
}

impl ColumnEvidence {
    #[inline]
    fn add_number(&mut self, number: &ParsedNumber) {
        let magnitude = number.get_value(DecimalMark::Point).abs();
        self.mark_vote_sum += number.get_mark_vote();
        self.has_ambiguous_number |= number.is_ambiguous();
        self.has_currency |= number.currency.is_some();
        self.has_cents |= number.has_cents;
        self.has_non_flag_number |= magnitude != 0.0 && magnitude != 1.0;
    }

    fn merge(&mut self, other: &Self) {
        self.mark_vote_sum += other.mark_vote_sum;
        self.has_ambiguous_number |= other.has_ambiguous_number;
        self.has_currency |= other.has_currency;
        self.has_cents |= other.has_cents;
        self.has_non_flag_number |= other.has_non_flag_number;
        self.exceeds_quantity |= other.exceeds_quantity;
    }
}

/// The decimal mark of each numeric column of one file, and the unit of its reversal columns.
#[derive(Debug, Clone, Copy)]
pub struct NumberFormats {
    marks: PerColumn<DecimalMark>,
    units: PerColumn<Option<ReversalUnit>>,
}

impl NumberFormats {
    pub fn from_sample(plan: &ReadPlan) -> Self {
        let collect_evidence = |column: NumericColumn| {
            let mut evidence = ColumnEvidence::default();
            let cells = plan.get_column_index(column.to_role()).into_iter();
            let cells = cells.flat_map(|index| plan.columns[index].iter_sample_values());
            cells.filter_map(ParsedNumber::new).for_each(|number| evidence.add_number(&number));
            evidence
        };
        Self::from_evidence(plan, &NumericColumn::ALL.map(collect_evidence))
    }

    fn from_evidence(plan: &ReadPlan, evidence: &PerColumn<ColumnEvidence>) -> Self {
        let file_vote_sum = evidence.iter().map(|evidence| evidence.mark_vote_sum).sum();
        let file_mark =
            DecimalMark::from_vote_sum(file_vote_sum).unwrap_or(plan.table.decimal_mark);
        let marks = evidence.map(|evidence| {
            DecimalMark::from_vote_sum(evidence.mark_vote_sum).unwrap_or(file_mark)
        });
        let quantities_have_cents = evidence[NumericColumn::Quantity as usize].has_cents;
        let infer_unit = |column: NumericColumn| {
            let (header, evidence) = (plan.get_header(column.to_role()), evidence[column as usize]);
            let is_refund_amount = evidence.has_non_flag_number
                && !plan.has_role(ColumnRole::Quantity)
                && normalize_name(header).contains("refund");
            Some(match column {
                NumericColumn::Quantity | NumericColumn::Price | NumericColumn::Amount => {
                    return None;
                }
                _ if has_group_word(header, "quantity") => ReversalUnit::Quantity,
                _ if has_group_word(header, "time") => ReversalUnit::Time,
                _ if evidence.has_currency
                    || evidence.exceeds_quantity
                    || evidence.has_cents && !quantities_have_cents
                    || is_refund_amount =>
                {
                    ReversalUnit::Money
                }
                _ if evidence.has_non_flag_number => ReversalUnit::Quantity,
                _ => ReversalUnit::Flag,
            })
        };
        Self { marks, units: NumericColumn::ALL.map(infer_unit) }
    }

    /// Returns the formats of the whole file, if they change the value of a cell that `readers` read
    /// with these formats.
    pub fn find_correction<'a>(
        &self,
        plan: &ReadPlan,
        readers: impl Iterator<Item = &'a NumberReader>,
    ) -> Option<Self> {
        let mut evidence = PerColumn::<ColumnEvidence>::default();
        for reader in readers {
            evidence.iter_mut().zip(&reader.evidence).for_each(|(sum, other)| sum.merge(other));
        }
        let formats = Self::from_evidence(plan, &evidence);
        let changes_value = |(index, evidence): (usize, &ColumnEvidence)| {
            evidence.has_ambiguous_number && formats.marks[index] != self.marks[index]
        };
        (formats.units != self.units || evidence.iter().enumerate().any(changes_value))
            .then_some(formats)
    }
}

/// The numbers of one purchase row.
#[derive(Debug, Clone, Copy, Default)]
pub struct OrderLineAmounts {
    pub quantity: Option<f64>,
    /// The line total: the amount if present, otherwise the price times the quantity.
    pub amount: Option<f64>,
    pub currency: Option<Currency>,
}

/// Bounds the memory of a cache for columns in which most cells differ.
const MAX_CACHE_SIZE: usize = 1 << 14;

/// Returns `compute_value(text)`, from `cache` if possible.
pub fn get_or_compute<T: Copy>(
    cache: &mut HashMap<String, T>,
    text: &str,
    compute_value: impl FnOnce(&str) -> T,
) -> T {
    if let Some(&value) = cache.get(text) {
        return value;
    }
    let value = compute_value(text);
    if cache.len() < MAX_CACHE_SIZE {
        cache.insert(text.to_owned(), value);
    }
    value
}

/// Parses the numeric cells of one shard, and collects the evidence on their formats.
pub struct NumberReader {
    formats: NumberFormats,
    column_indexes: PerColumn<Option<usize>>,
    /// The currency that a header such as `Price (EUR)` names.
    header_currencies: PerColumn<Option<Currency>>,
    evidence: PerColumn<ColumnEvidence>,
    /// Cells such as `$12.00`, which the fast path does not parse.
    number_cache: HashMap<String, Option<ParsedNumber>>,
    currency_cache: HashMap<String, Option<Currency>>,
}

impl NumberReader {
    pub fn new(plan: &ReadPlan, formats: NumberFormats) -> Self {
        let roles = NumericColumn::ALL.map(NumericColumn::to_role);
        Self {
            formats,
            column_indexes: roles.map(|role| plan.get_column_index(role)),
            header_currencies: roles.map(|role| Currency::from_header(plan.get_header(role))),
            evidence: Default::default(),
            number_cache: HashMap::new(),
            currency_cache: HashMap::new(),
        }
    }

    /// Returns the value of a cell and the currency of its sign, or `None` if it holds no number.
    #[inline]
    pub fn read_number(
        &mut self,
        cells: &RoleCells,
        column: NumericColumn,
        row: usize,
    ) -> Option<(f64, Option<Currency>)> {
        let column_index = self.column_indexes[column as usize]?;
        let number = match cells.block.get_stored_number(column_index, row) {
            Some(value) => ParsedNumber::from_value(value),
            None => {
                let text = cells.get_cell(column.to_role(), row).filter(|text| !text.is_empty())?;
                ParsedNumber::parse_plain(&text)
                    .or_else(|| get_or_compute(&mut self.number_cache, &text, ParsedNumber::new))?
            }
        };
        self.evidence[column as usize].add_number(&number);
        Some((number.get_value(self.formats.marks[column as usize]), number.currency))
    }

    #[inline]
    pub fn read_line(&mut self, cells: &RoleCells, row: usize) -> OrderLineAmounts {
        let quantity =
            self.read_number(cells, NumericColumn::Quantity, row).map(|(value, _)| value);
        let mut read_money = |column, factor: f64| {
            let (value, currency) = self.read_number(cells, column, row)?;
            Some((value * factor, column, currency))
        };
        let money = read_money(NumericColumn::Amount, 1.0)
            .or_else(|| read_money(NumericColumn::Price, quantity.unwrap_or(1.0)));
        let Some((amount, column, sign_currency)) = money else {
            return OrderLineAmounts { quantity, ..OrderLineAmounts::default() };
        };
        let mark = self.formats.marks[column as usize];
        let discount = cells.plan.platform_columns.parse_discount(cells.block, row, mark);
        // A discount never turns a sale into a credit.
        let amount = amount - discount.unwrap_or(0.0).min(amount.max(0.0));
        // A converted column such as `price_in_usd` may stand beside the order's own currency.
        let currency = self.header_currencies[column as usize].or_else(|| {
            let cell = cells.get_cell(ColumnRole::Currency, row)?;
            get_or_compute(&mut self.currency_cache, &cell, Currency::from_cell)
        });
        OrderLineAmounts { quantity, amount: Some(amount), currency: currency.or(sign_currency) }
    }

    /// Returns whether `number`, a cell of the reversal `column`, reverses all of `line`.
    pub fn covers_line(
        &mut self,
        column: NumericColumn,
        number: f64,
        line: &OrderLineAmounts,
    ) -> bool {
        /// Half a cent, for the rounding of a price times a quantity.
        const MONEY_TOLERANCE: f64 = 0.005;
        let number = number.abs();
        self.evidence[column as usize].exceeds_quantity |=
            line.quantity.is_some_and(|quantity| quantity > 0.0 && number > quantity.max(1.0));
        number != 0.0
            && match self.get_unit(column) {
                Some(ReversalUnit::Quantity) => number >= line.quantity.unwrap_or(1.0),
                Some(ReversalUnit::Money) => {
                    line.amount.is_none_or(|amount| number + MONEY_TOLERANCE >= amount)
                }
                _ => true,
            }
    }

    pub fn get_unit(&self, column: NumericColumn) -> Option<ReversalUnit> {
        self.formats.units[column as usize]
    }
}
