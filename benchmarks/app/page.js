export default () => "x".repeat(500_000);
