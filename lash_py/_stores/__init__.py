"""Where conversations are kept between processes."""
