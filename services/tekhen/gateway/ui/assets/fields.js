// A form field for each type. A field is an element, and `read`, which gives its value.
import { h } from "./dom.js";

const INTEGER = "-?(0|[1-9][0-9]*)";
const DECIMAL = `${INTEGER}(\\.[0-9]+)?([eE][+\\-]?[0-9]+)?`;
const NOTHING = { read: () => null };

/** The server checks the range, and the digits reach it as they were typed. */
function number(type, name) {
  const pattern = type.kind.startsWith("f") ? DECIMAL : INTEGER;
  const element = h("input", {
    "aria-label": name,
    required: true,
    pattern,
    title: `A number of type ${type.text}`,
  });
  return { element, read: () => JSON.rawJSON(element.value) };
}

function text(_type, name) {
  const element = h("textarea", { "aria-label": name, rows: 1, placeholder: "text" });
  return { element, read: () => element.value };
}

function bool(_type, name) {
  const element = h("input", { "aria-label": name, type: "checkbox" });
  return { element, read: () => element.checked };
}

/** `valueOf` builds the whole from the chosen label, its value and its type. */
function choice(name, labels, members, valueOf) {
  const place = h("div", { class: "nested" });
  let chosen;
  const onchange = () => {
    const member = members[select.selectedIndex];
    chosen = member ? fieldFor(member, `${name} ${select.value}`) : NOTHING;
    place.replaceChildren(chosen.element ?? "");
  };
  const select = h(
    "select",
    { "aria-label": name, onchange },
    labels.map((label) => h("option", label)),
  );
  onchange();
  const read = () => valueOf(select.value, chosen.read(), members[select.selectedIndex]);
  return { element: h("div", select, place), read };
}

const cases = (type, name) =>
  choice(name, type.labels, type.members, (label, value, member) => (member ? { [label]: value } : label));

export function sequence(names, types) {
  const fields = types.map((type, index) => fieldFor(type, names[index]));
  const labelled = (field, index) =>
    h("div", { class: "field" }, h("span", names[index], " ", h("small", types[index].kind)), field.element);
  return { element: h("div", fields.map(labelled)), read: () => fields.map((field) => field.read()) };
}

function record({ labels, members }) {
  const { element, read } = sequence(labels, members);
  return { element, read: () => Object.fromEntries(read().map((value, index) => [labels[index], value])) };
}

function flags({ labels }) {
  const boxes = labels.map((label) => bool(null, label));
  const element = h(
    "div",
    boxes.map((box, index) => h("label", box.element, ` ${labels[index]} `)),
  );
  return { element, read: () => labels.filter((_label, index) => boxes[index].read()) };
}

function list({ members: [member] }, name) {
  const [items, place] = [new Set(), h("div", { class: "nested" })];
  const add = () => {
    const item = fieldFor(member, `${name} item`);
    const remove = () => {
      items.delete(item);
      row.remove();
    };
    const row = h(
      "div",
      { class: "item" },
      item.element,
      h("button", { type: "button", onclick: remove }, "Remove"),
    );
    items.add(item);
    place.append(row);
  };
  const element = h("div", place, h("button", { type: "button", onclick: add }, `Add to ${name}`));
  return { element, read: () => [...items].map((item) => item.read()) };
}

const BUILDERS = {
  bool,
  string: text,
  char: text,
  list,
  record,
  flags,
  variant: cases,
  enum: cases,
  tuple: ({ members }, name) =>
    sequence(
      members.map((_member, index) => `${name} ${index + 1}`),
      members,
    ),
  option: ({ members }, name) => choice(name, ["none", "some"], [null, members[0]], (_label, value) => value),
  result: ({ members }, name) => choice(name, ["ok", "err"], members, (arm, value) => ({ [arm]: value })),
};

export const fieldFor = (type, name) => (BUILDERS[type.kind] ?? number)(type, name);
