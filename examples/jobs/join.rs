//! A reduce-side join: gives each order its customer's name.
//!
//! Customers are lines of `id,name`, and orders of `order,customer id,amount`. Each input has its own mapper.
//! A second part in the key sorts a customer before their orders, so the reducer holds one name and no orders.
//!
//! ```text
//! dfs job run target/release/examples/join --input /customers /orders --output /joined
//! ```

use mapreduce::{Context, Job, Mapper, Record, Reducer, Result, Values};

/// A customer's id, and the table that the row is from.
type Key = (u64, u8);
const CUSTOMER: u8 = 0;
const ORDER: u8 = 1;

struct Customers;

impl Mapper<Key, String> for Customers {
    fn map(&mut self, line: Record, cx: &mut Context<Key, String>) -> Result<()> {
        let (id, name) = line.text()?.split_once(',').ok_or("a customer needs an id and a name")?;
        cx.emit((id.parse::<u64>()?, CUSTOMER), name)
    }
}

struct Orders;

impl Mapper<Key, String> for Orders {
    fn map(&mut self, line: Record, cx: &mut Context<Key, String>) -> Result<()> {
        let order = line.text()?;
        let customer = order.split(',').nth(1).ok_or("an order needs a customer")?;
        cx.emit((customer.parse::<u64>()?, ORDER), order)
    }
}

struct Join;

impl Reducer<Key, String, String, String> for Join {
    fn reduce(
        &mut self,
        _: &Key,
        rows: &mut Values<Key, String>,
        cx: &mut Context<String, String>,
    ) -> Result<()> {
        let mut customer = None;
        while let Some((&(_, table), row)) = rows.next_with_key()? {
            match (table, &customer) {
                (CUSTOMER, _) => customer = Some(row.clone()),
                (_, Some(name)) => cx.emit(name, row)?,
                (_, None) => cx.count("join", "orders without a customer", 1),
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    mapreduce::main(|_| Ok(Job::new(Customers).and_input(Orders).group_by_first().reduce(Join)))
}
