mod drivers;
mod hints;
mod rules;
