//! The users of a run, and their shares of the calls.

use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::files::read_text;
use crate::units::ParseError;

const MAX_USERS: usize = 100_000;

/// `NAME[=WEIGHT]`: a method of a mix, or a user.
#[derive(Clone)]
pub struct WeightedName {
    pub name: String,
    pub weight: u32,
}

impl FromStr for WeightedName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (name, weight) = text.split_once('=').unwrap_or((text, "1"));
        match (name.trim(), weight.trim().trim_end_matches('%').parse()) {
            ("", _) => Err(ParseError::Syntax("a name")),
            (name, Ok(weight @ 1..)) => Ok(Self { name: name.into(), weight }),
            _ => Err(ParseError::invalid(weight, "a valid weight: expected a positive integer")),
        }
    }
}

/// Reads the value of `--users`: a count, a list, or the path of a file.
pub fn read_users(value: &str) -> Result<Vec<WeightedName>> {
    let users = if value.bytes().all(|byte| byte.is_ascii_digit()) {
        let count = value.parse().unwrap_or(0).min(MAX_USERS + 1);
        (1..=count)
            .map(|number| WeightedName { name: format!("user{number}"), weight: 1 })
            .collect()
    } else if value.contains([',', '=']) && !value.starts_with('@') && !Path::new(value).exists() {
        value.split(',').map(parse_user).collect::<Result<_>>().context("--users")?
    } else {
        read_user_file(Path::new(value.strip_prefix('@').unwrap_or(value))).context("--users")?
    };
    ensure!((1..=MAX_USERS).contains(&users.len()), "--users needs 1 to {MAX_USERS} users");
    let mut names = HashSet::new();
    for WeightedName { name, .. } in &users {
        ensure!(names.insert(name), "--users lists {name} twice; write {name}=2 for more calls");
    }
    Ok(users)
}

fn read_user_file(path: &Path) -> Result<Vec<WeightedName>> {
    let text = read_text(path)?.replace("\r\n", "\n");
    (text.split(['\r', '\n']).map(str::trim).zip(1..))
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| {
            parse_user(line).with_context(|| format!("{}, line {number}", path.display()))
        })
        .take(MAX_USERS + 1)
        .collect()
}

fn parse_user(text: &str) -> Result<WeightedName> {
    let user: WeightedName = text.parse()?;
    ensure!(
        !user.name.contains(|it: char| it.is_whitespace() || it.is_control() || it == ','),
        "expected one NAME or NAME=WEIGHT, but the name {:?} has a separator",
        user.name
    );
    Ok(user)
}

/// Selects users in exact proportion to their weights, interleaved instead of in blocks.
pub struct UserRotation {
    /// For each user, the sum of the weights up to and including its own.
    weight_sums: Vec<u64>,
    total_weight: u64,
    position: u64,
    /// Coprime with `total_weight`, so that a cycle visits every position once.
    stride: u64,
}

impl UserRotation {
    pub fn new(weights: &[u32]) -> Self {
        let weight_sums = accumulate_weights(weights.iter().copied());
        let total_weight = *weight_sums.last().expect("there is a user");
        // A stride near the golden ratio spreads the positions of each user most evenly.
        let stride = ((total_weight as f64 * 0.618) as u64..)
            .find(|stride| find_gcd(*stride, total_weight) == 1)
            .expect("consecutive numbers are coprime");
        Self { weight_sums, total_weight, position: 0, stride }
    }

    #[inline]
    pub fn next_user(&mut self) -> u32 {
        if self.weight_sums.len() == 1 {
            return 0;
        }
        let user = self.weight_sums.partition_point(|sum| *sum <= self.position);
        self.position = (self.position + self.stride) % self.total_weight;
        user as u32
    }
}

pub(super) fn accumulate_weights(weights: impl Iterator<Item = u32>) -> Vec<u64> {
    let add_weight = |sum: &mut u64, weight| {
        *sum += u64::from(weight);
        Some(*sum)
    };
    weights.scan(0, add_weight).collect()
}

fn find_gcd(first: u64, second: u64) -> u64 {
    if second == 0 { first } else { find_gcd(second, first % second) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cycle_has_exactly_the_weights() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let weights: Vec<u32> = (0..random.u32(1..20)).map(|_| random.u32(1..30)).collect();
            let mut rotation = UserRotation::new(&weights);
            for _cycle in 0..2 {
                let mut counts = vec![0; weights.len()];
                for _ in 0..weights.iter().sum() {
                    counts[rotation.next_user() as usize] += 1;
                }
                assert_eq!(counts, weights, "seed {seed}");
            }
        }
    }
}
