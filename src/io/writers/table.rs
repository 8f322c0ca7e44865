//! The column names of an output table, and a table that is held in memory.

use super::cell::Cell;

#[derive(Debug, Clone, Default)]
pub struct TableColumns {
    pub names: Vec<String>,
    /// The number of leading key columns, which are repeated when a wide table wraps.
    pub key_count: usize,
}

impl TableColumns {
    pub fn new(names: &[&str]) -> Self {
        Self { names: names.iter().map(|&name| name.to_owned()).collect(), key_count: 0 }
    }

    /// Appends `headers`, prefixing duplicates with `customer_`, because JSON and Parquet require
    /// unique column names.
    pub fn with_customer_columns(self, headers: &[String]) -> Self {
        let make_unique_name = |header: &String| {
            if self.names.contains(header) { format!("customer_{header}") } else { header.clone() }
        };
        let names: Vec<_> = headers.iter().map(make_unique_name).collect();
        self.with_columns(names)
    }

    pub fn with_columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names.extend(names.into_iter().map(Into::into));
        self
    }
}

/// An in-memory table built one column at a time, so that each header is defined with its cells.
#[derive(Default)]
pub struct BufferedTable {
    pub columns: TableColumns,
    pub rows: Vec<Vec<Cell<'static>>>,
}

impl BufferedTable {
    pub fn add_column<T>(
        &mut self,
        name: impl Into<String>,
        items: &[T],
        build_cell: impl Fn(&T) -> Cell<'static>,
    ) {
        self.columns.names.push(name.into());
        self.rows.resize(items.len(), Vec::new());
        self.rows.iter_mut().zip(items).for_each(|(cells, item)| cells.push(build_cell(item)));
    }
}
