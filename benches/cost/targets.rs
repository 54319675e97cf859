//! Prints each figure beside its target, and remembers whether any target was missed.

#[derive(Default)]
pub struct Targets {
    pub any_missed: bool,
}

impl Targets {
    pub fn at_most(&mut self, what: &str, figure: f64, max: f64) {
        self.print(what, figure, &format!("at most {max}"), figure <= max);
    }

    pub fn at_least(&mut self, what: &str, figure: f64, min: f64) {
        self.print(what, figure, &format!("at least {min}"), figure >= min);
    }

    fn print(&mut self, what: &str, figure: f64, target: &str, is_met: bool) {
        self.any_missed |= !is_met;
        println!("{:7}{what:64}{figure:9.3}  ({target})", if is_met { "ok" } else { "MISSED" });
    }
}
