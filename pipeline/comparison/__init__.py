"""How the usages of each word differ between groups, such as periods, and a page that shows it."""
