"""The application for custom datasets: layouts, annotations, reviews and rounds. The core never imports it."""
