-- An order locks one of six shelves for 10 to 30 ms. So the database, and no one replica's pool,
-- is what runs out: it serves about 300 orders a second, however many connections ask.
CREATE SEQUENCE turn;
-- When each order was in the database, and when its caller would give up. That shows how many ran at once.
CREATE TABLE orders (customer bigint, began timestamptz, ended timestamptz, wanted_until timestamptz);

CREATE FUNCTION place_order(customer bigint, wanted_until_ms bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(nextval('turn') % 6);
  PERFORM pg_sleep(0.01 + 0.02 * random());
  INSERT INTO orders VALUES (customer, statement_timestamp(), clock_timestamp(), to_timestamp(wanted_until_ms / 1000.0));
END
$$;
