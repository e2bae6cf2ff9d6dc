//! The planners against a simulated cluster. Each scenario runs without faults, then with a crash after each of the
//! controller's writes, then with seeded stale views, dropped events and crashes. All runs must end alike.

mod sim;

mod adoption;
mod copies;
mod discovery;
mod growth;
mod lifecycle;
mod moves;
mod placement;
mod recovery;
