"""What the incidents of a period add up to."""
