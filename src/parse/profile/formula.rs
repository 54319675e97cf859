//! Parses and evaluates the formulas under a rule's `derive`, `when` and `count_by` keys.
//!
//! A formula has numbers, names of values, `+ - * / < >`, parentheses and the four functions of
//! `Function`, as in `batch_size / step_time`. A comparison gives 1 or 0.

use super::event::Slot;

/// The longest formula, which bounds the depth of recursion in parsing and evaluating.
const MAX_FORMULA_BYTES: usize = 200;

/// A formula's syntax tree, with each name resolved to its slot.
pub enum Formula {
    Number(f64),
    Name(Slot),
    /// An operator, with its left and right operands.
    Operation(char, Box<[Formula; 2]>),
    Call(Function, Box<[Formula; 2]>),
}

/// A function of two arguments. If one argument of `min` or `max` is unknown, the result is the
/// other.
#[derive(Clone, Copy)]
pub enum Function {
    Min,
    Max,
    /// `or(a, b)` is `a` if that is known, and otherwise `b`.
    Or,
    /// `if(condition, value)` is `value` if the condition holds, and otherwise unknown.
    If,
}

impl Formula {
    /// Parses `text`. `resolve` returns the slot of a name, or `None` if formulas cannot use it.
    pub fn parse(text: &str, resolve: &dyn Fn(&str) -> Option<Slot>) -> Result<Self, String> {
        if text.len() > MAX_FORMULA_BYTES {
            return Err(format!(
                "it is longer than {MAX_FORMULA_BYTES} characters; compute a part of it as a separate value under `derive`"
            ));
        }
        let mut parser = Parser { rest: text, resolve };
        let formula = parser.comparison()?;
        match parser.rest.trim() {
            "" => Ok(formula),
            rest => Err(format!("expected an operator before `{rest}`")),
        }
    }

    /// Returns the result, or `None` if it is unknown. An operator's result is unknown if either
    /// operand is, or on division by zero.
    pub fn evaluate(&self, lookup: &impl Fn(Slot) -> Option<f64>) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(slot) => lookup(*slot),
            Self::Call(function, operands) => {
                match (function, operands[0].evaluate(lookup), operands[1].evaluate(lookup)) {
                    (Function::If, condition, value) => {
                        if holds(condition) {
                            value
                        } else {
                            None
                        }
                    }
                    (Function::Min, Some(a), Some(b)) => Some(a.min(b)),
                    (Function::Max, Some(a), Some(b)) => Some(a.max(b)),
                    (_, a, b) => a.or(b),
                }
            }
            Self::Operation(operator, operands) => {
                let (left, right) = (operands[0].evaluate(lookup)?, operands[1].evaluate(lookup)?);
                match operator {
                    '+' => Some(left + right),
                    '-' => Some(left - right),
                    '*' => Some(left * right),
                    '<' => Some(f64::from(left < right)),
                    '>' => Some(f64::from(left > right)),
                    _ => (right != 0.0).then(|| left / right),
                }
            }
        }
    }
}

/// Returns whether a condition is true, which means known and not zero.
pub fn holds(condition: Option<f64>) -> bool {
    condition.is_some_and(|value| value != 0.0)
}

/// A recursive-descent parser. From the loosest binding to the tightest, its levels are
/// `comparison`, `sum` and `operand`.
struct Parser<'a> {
    rest: &'a str,
    resolve: &'a dyn Fn(&str) -> Option<Slot>,
}

type Parsed = Result<Formula, String>;

impl Parser<'_> {
    /// Consumes and returns the next character after any spaces, if it is one of `any_of`.
    fn take(&mut self, any_of: &[char]) -> Option<char> {
        let rest = self.rest.trim_start();
        self.rest = rest.strip_prefix(any_of)?;
        rest.chars().next()
    }

    /// Parses operands that are joined by any of `operators`, grouping from the left.
    fn chain(&mut self, operators: &[char], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(operator) = self.take(operators) {
            left = Formula::Operation(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn comparison(&mut self) -> Parsed {
        self.chain(&['<', '>'], Self::sum)
    }

    /// Parses the arguments of the function `name`, whose `(` has been consumed.
    fn call(&mut self, name: &str) -> Parsed {
        let function = match name {
            "min" => Function::Min,
            "max" => Function::Max,
            "or" => Function::Or,
            "if" => Function::If,
            _ => return Err(format!("`{name}` is not a function; use `min`, `max`, `or` or `if`")),
        };
        let mut argument = |end: char| {
            let argument = self.comparison()?;
            self.take(&[end])
                .map(|_| argument)
                .ok_or(format!("`{name}` takes two arguments, as in `{name}(a, b)`"))
        };
        Ok(Formula::Call(function, Box::new([argument(',')?, argument(')')?])))
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&['+', '-'], |parser| parser.chain(&['*', '/'], Self::operand))
    }

    fn operand(&mut self) -> Parsed {
        match self.take(&['-', '(']) {
            Some('-') => {
                return Ok(Formula::Operation(
                    '-',
                    Box::new([Formula::Number(0.0), self.operand()?]),
                ));
            }
            Some(_) => {
                let inner = self.comparison()?;
                return self
                    .take(&[')'])
                    .map(|_| inner)
                    .ok_or_else(|| "a `)` is missing".to_owned());
            }
            None => self.rest = self.rest.trim_start(),
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit())
            && let Ok((number, length)) = fast_float2::parse_partial(self.rest)
        {
            self.rest = &self.rest[length..];
            return Ok(Formula::Number(number));
        }
        let end = self
            .rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(self.rest.len());
        let (name, rest) = self.rest.split_at(end);
        self.rest = rest;
        match name {
            "" => Err("expected a number or a name".to_owned()),
            _ if self.take(&['(']).is_some() => self.call(name),
            _ => (self.resolve)(name)
                .map(Formula::Name)
                .ok_or_else(|| format!("no rule so far reads `{name}` as a number; check the spelling, or read it in this rule or an earlier one")),
        }
    }
}
