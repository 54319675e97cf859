//! Arithmetic over captured values: numbers, names, `+ - * / < >`, parentheses and four functions.

use super::event::Slot;

/// Bounds the depth of recursion in parsing and in evaluating.
const LONGEST: usize = 200;

pub enum Formula {
    Number(f64),
    Name(Slot),
    Operation(char, Box<[Formula; 2]>),
    Call(Function, Box<[Formula; 2]>),
}

#[derive(Clone, Copy)]
pub enum Function {
    Min,
    Max,
    Or,
    If,
}

impl Formula {
    pub fn parse(text: &str, resolve: &dyn Fn(&str) -> Option<Slot>) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("it is longer than {LONGEST} characters"));
        }
        let mut parser = Parser { rest: text, resolve };
        let formula = parser.comparison()?;
        match parser.rest.trim() {
            "" => Ok(formula),
            rest => Err(format!("expected an operator before `{rest}`")),
        }
    }

    /// An operation is unknown if either side is, or on division by zero.
    pub fn evaluate(&self, lookup: &impl Fn(Slot) -> Option<f64>) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(slot) => lookup(*slot),
            Self::Call(function, sides) => {
                match (function, sides[0].evaluate(lookup), sides[1].evaluate(lookup)) {
                    (Function::If, condition, value) => value.filter(|_| holds(condition)),
                    (Function::Min, Some(a), Some(b)) => Some(a.min(b)),
                    (Function::Max, Some(a), Some(b)) => Some(a.max(b)),
                    (_, a, b) => a.or(b),
                }
            }
            Self::Operation(operator, sides) => {
                let (left, right) = (sides[0].evaluate(lookup)?, sides[1].evaluate(lookup)?);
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

pub fn holds(condition: Option<f64>) -> bool {
    condition.is_some_and(|value| value != 0.0)
}

struct Parser<'a> {
    rest: &'a str,
    resolve: &'a dyn Fn(&str) -> Option<Slot>,
}

type Parsed = Result<Formula, String>;

impl Parser<'_> {
    fn take(&mut self, any_of: &[char]) -> Option<char> {
        let rest = self.rest.trim_start();
        self.rest = rest.strip_prefix(any_of)?;
        rest.chars().next()
    }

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

    fn call(&mut self, name: &str) -> Parsed {
        let function = match name {
            "min" => Function::Min,
            "max" => Function::Max,
            "or" => Function::Or,
            "if" => Function::If,
            _ => return Err(format!("`{name}` is no function; use min, max, or, if")),
        };
        let mut argument = |end: char| {
            let argument = self.comparison()?;
            self.take(&[end]).map(|_| argument).ok_or(format!("`{name}` takes two values"))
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
                .ok_or_else(|| format!("no rule so far reads `{name}`")),
        }
    }
}
