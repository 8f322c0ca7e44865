//! The state of the Products screen, shared by its panes and key handlers.

pub const AUDIENCE_PANE_NAME: &str = "Audience";

pub struct ProductsScreen {
    pub(super) sort_key: ProductSortKey,
    pub(super) filter: String,
    pub(super) audience_size: usize,
    /// Names of the customer columns to include in the audience table and its export.
    pub(super) customer_columns: Vec<String>,
}

impl Default for ProductsScreen {
    fn default() -> Self {
        Self {
            sort_key: ProductSortKey::default(),
            filter: String::new(),
            audience_size: 100,
            customer_columns: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ProductSortKey {
    #[default]
    Buyers,
    #[strum(to_string = "later")]
    TestBuyers,
    Name,
}
