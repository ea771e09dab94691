"""From a raw table to explained segments: reading and preparing it, clustering it, and describing the result."""
