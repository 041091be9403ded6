import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;

/** Uses the clients that openapi-generator made of both documents, and prints what became of each call. */
public class Publish {
  static void attempt(String name, Callable<Object> call) throws Exception {
    Object result;
    try {
      result = call.call();
    } catch (typed.ApiException refusal) {
      result = "status " + refusal.getCode();
    } catch (general.ApiException refusal) {
      result = "status " + refusal.getCode();
    }
    System.out.println(name + ": " + result);
  }

  static Long offset(typed.model.ProduceResponse reply) {
    return reply.getOffsets().get(0).getOffset();
  }

  static void typed(String url) throws Exception {
    var client = new typed.ApiClient();
    client.updateBaseUri(url);
    var api = new typed.api.TopicsApi(client);
    var order = new typed.model.TypedOrdersValue()
        .id(9007199254740993L)
        .placed(OffsetDateTime.parse("2027-01-02T12:00:00.250+01:00"))
        .total(new typed.model.TypedOrdersMoney().amount("123456789012345678.91").currency("EUR"))
        .status(typed.model.TypedOrdersStatus.PAID)
        .receipt(new byte[] {1, 2, (byte) 255})
        .due(LocalDate.of(2027, 3, 4))
        .detail(new typed.model.TypedOrdersValueDetail()._long(7L));
    var key = new typed.model.TypedOrdersKey().shop(3);
    for (var each : List.of(
        Map.entry("order", new typed.model.TypedOrdersRecord().key(key).value(order).timestamp(1798880017000L)),
        Map.entry("unset order", new typed.model.TypedOrdersRecord().key(key)),
        Map.entry("tombstone", new typed.model.TypedOrdersRecord().key(key).value(null)))) {
      var request = new typed.model.TypedOrdersRequest().addRecordsItem(each.getValue());
      attempt(each.getKey(), () -> offset(api.produceTypedOrders(request, null, null, null, null)));
    }

    var event = new typed.model.TypedEventsValue()
        .eventId(1L << 40)
        .big("18446744073709551615")
        .kind(typed.model.TypedEventsEventKind.CREATED)
        .text("chosen")
        .at(OffsetDateTime.parse("2027-01-02T12:00:00Z"))
        .addItemsItem(new typed.model.TypedEventsItem().sku("a").count(4000000000L));
    var events = new typed.model.TypedEventsRequest().addRecordsItem(new typed.model.TypedEventsRecord().value(event));
    attempt("event", () -> offset(api.produceTypedEvents(events, null, null, null, null)));

    var customer = new typed.model.TypedCustomersValue()
        .id(1L << 40)
        .name("Ann")
        .address(new typed.model.TypedCustomersAddress().city("Oslo"));
    var customers = new typed.model.TypedCustomersRequest()
        .addRecordsItem(new typed.model.TypedCustomersRecord().value(customer));
    attempt("customer", () -> offset(api.produceTypedCustomers(customers, null, null, null, null)));
    attempt("bare", () -> offset(api.publishTypedCustomers(customer, "ann", null, null, null, null, null, null)));

    var unset = new typed.model.TypedPlainRequest().addRecordsItem(new typed.model.TypedPlainRecord().key("k"));
    attempt("unset plain", () -> offset(api.produceTypedPlain(unset, null, null, null, null)));
  }

  static void general(String url) throws Exception {
    var client = new general.ApiClient();
    client.updateBaseUri(url);
    for (var each : List.of(
        Map.entry("general", new general.model.Record().value(Map.of("n", 1)).timestamp(1798880017000L)),
        Map.entry("unset general", new general.model.Record().key("k")))) {
      var request = new general.model.ProduceRequest()
          .valueFormat(general.model.Format.JSON)
          .addRecordsItem(each.getValue());
      attempt(each.getKey(), () -> new general.api.Light4jApi(client)
          .produce("typed-plain", request, null, null, null, null).getOffsets().get(0).getOffset());
    }
    var json = client.getObjectMapper();
    attempt("unset v2", () -> json.writeValueAsString(new general.model.V2Record().key("k")));
    attempt("unset v3", () -> json.writeValueAsString(new general.model.V3Data().type(general.model.V3Type.TYPE_JSON)));
  }

  public static void main(String[] arguments) throws Exception {
    typed(arguments[0]);
    general(arguments[0]);
  }
}
