//! Aligned tables in kubectl's style. Every cell is made safe for the terminal.

use super::terminal::{Palette, Tone, safe};

pub struct Cell(pub Tone, pub String);

impl<Text: Into<String>> From<Text> for Cell {
    fn from(text: Text) -> Self {
        Self(Tone::Plain, text.into())
    }
}

pub struct Table {
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![
                headings
                    .iter()
                    .map(|heading| Cell::from(*heading))
                    .collect(),
            ],
        }
    }

    /// Cells beyond the last heading are dropped, so a row can always carry those of `-o wide`.
    pub fn row(&mut self, mut cells: Vec<Cell>) {
        cells.truncate(self.rows[0].len());
        // A blank would shift the fields for `awk`.
        for Cell(_, text) in &mut cells {
            if text.is_empty() {
                text.push('-');
            }
        }
        self.rows.push(cells);
    }

    pub fn render(&self, palette: Palette) -> String {
        let width = |cell: &Cell| safe(&cell.1).chars().count();
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(width)
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.rows[0].len()).map(widest).collect();
        let mut text = String::new();
        for row in &self.rows {
            for (cell, widest) in row.iter().zip(&widths) {
                text += &palette.paint(cell.0, &cell.1);
                text += &" ".repeat(widest - width(cell) + 3);
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_and_escapes_keep_columns_aligned() {
        let mut table = Table::new(&["A", "B"]);
        table.row(vec![
            Cell(Tone::Good, "ok".into()),
            "".into(),
            "wide".into(),
        ]);
        table.row(vec!["a\r".into(), "b".into()]);
        assert_eq!(
            table.render(Palette { colour: true }),
            "A     B\n\x1b[32mok\x1b[0m    -\na\\r   b\n"
        );
    }
}
