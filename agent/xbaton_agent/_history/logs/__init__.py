"""What is remembered of one process, in bounded memory, and the incidents that it shows."""
