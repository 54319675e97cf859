mod fields;
mod text;
